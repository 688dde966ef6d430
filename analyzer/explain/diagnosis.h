// What filled the memory, and how that came about. docs/causes.md describes the fields.
#pragma once

#include <array>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "analyzer/report.h"

namespace whyoom {

enum class Category : uint8_t { kParameters, kGradients, kOptimizerState, kActivations, kTemporaries, kOther };

inline constexpr std::array<std::string_view, 6> kCategoryNames = {"parameters",  "gradients",   "optimizer state",
                                                                   "activations", "temporaries", "other"};

// Sorts the blocks of a whole run.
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

// One turn of the job's main loop. In a long run, one entry stands for all steps up to the next entry.
struct Step {
  uint64_t number = 0;  // from 1
  uint64_t time = 0;    // of its first allocation
  uint64_t floor = 0;   // the least and the most that live blocks had asked for
  uint64_t peak = 0;
};

struct Growth {
  uint64_t bytes_per_step = 0;
  uint64_t step_us = 0;
  std::optional<uint64_t> steps_left = {};  // unknown without the card's capacity, and absent after a failure
};

struct Finding {
  std::string pattern;
  std::string title;  // completes "Cause:", as "a leak" does
  uint64_t bytes = 0;
  std::string summary = {};
  std::optional<Frame> line = {};
  std::vector<std::string> evidence = {};
  std::vector<std::string> fixes = {};  // changes to the user's code
  bool in_verdict = false;
};

struct Diagnosis {
  int device = 0;
  std::vector<Step> steps;  // empty when no loop was found
  uint64_t step_count = 0;
  std::optional<uint64_t> failed_step;  // absent when it is not known, as when the trace lacks the first steps
  std::optional<Growth> growth;         // of a leak
  std::vector<Finding> findings;        // the best explanation first
  Categories categories;
  // At the failure, else at the peak. Absent when the job has no recognisable model.
  std::optional<std::array<uint64_t, kCategoryNames.size()>> category_bytes;
};

}  // namespace whyoom
