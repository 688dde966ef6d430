// One rule for each cause in docs/causes.md.
#pragma once

#include <fmt/core.h>

#include "analyzer/explain/case.h"
#include "analyzer/units.h"

namespace whyoom::rules {

// How well a finding explains a failure. A full card always has some bulk on it, so what sets this job apart from
// others, or this step from those that fitted, weighs more.
enum class Weight { kAside, kBulk, kUnusual, kChange, kTrapped };

struct Suspect {
  Finding finding;
  Weight weight = Weight::kAside;
  std::optional<Cause> restates = {};  // the arithmetic cause that it puts figures to
  std::optional<Growth> growth = {};
};

using Result = std::optional<Suspect>;

// Without autograd, only a few layers' outputs are live at once.
inline constexpr uint64_t kFewestKeptForBackward = 12;

constexpr bool at_least(uint64_t part, uint64_t percent, uint64_t whole) {
  return part != 0 && part >= whole / 100 * percent;
}

// These two also judge a job that did not fail.
Result survived_refusal(const Case& job);
Result leak(const Case& job);

Result configured_limit(const Case& job);
Result other_process(const Case& job);
Result stray_contexts(const Case& job);
Result starved_library(const Case& job);
Result library_overhead(const Case& job);
Result huge_tensor(const Case& job);
Result activations(const Case& job);
Result model_state(const Case& job);
Result fragmentation(const Case& job);
Result reference_cycle(const Case& job);
Result outlier_batch(const Case& job);
Result spike(const Case& job);
Result deferred_frees(const Case& job);
Result private_pool(const Case& job);
Result workspace(const Case& job);
Result imbalance(const Case& job);
Result dataset_on_gpu(const Case& job);
Result pinned_host(const Case& job);

}  // namespace whyoom::rules
