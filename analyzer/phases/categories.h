#pragma once

#include <array>
#include <cstdint>
#include <unordered_map>
#include <unordered_set>

#include "analyzer/message.h"

namespace whyoom {

enum class Category : uint8_t { kParameters, kGradients, kOptimizerState, kActivations, kTemporaries, kOther };
inline constexpr size_t kCategoryCount = 6;
using CategoryBytes = std::array<uint64_t, kCategoryCount>;

inline Message category_name(Category category) {
  constexpr std::array kKeys{"category.parameters",  "category.gradients",   "category.optimizer_state",
                             "category.activations", "category.temporaries", "category.other"};
  return kKeys.at(static_cast<size_t>(category));
}

// Sorts the blocks of a whole run, by the stack that made each and by how long the blocks from there lived.
struct Categories {
  std::unordered_map<uint32_t, Category> by_site;
  std::unordered_set<uint64_t> parameter_sizes;

  // A backward pass makes gradients and its own temporaries at one site. Only the former match a parameter.
  Category of(uint32_t site, uint64_t requested) const {
    const auto found = by_site.find(site);
    if (found == by_site.end()) return Category::kOther;
    const bool passing = found->second == Category::kGradients && !parameter_sizes.contains(requested);
    return passing ? Category::kTemporaries : found->second;
  }
};

}  // namespace whyoom
