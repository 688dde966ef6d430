// Every rule, in order. docs/causes.md describes them.
#pragma once

#include "analyzer/explain/facts.h"

namespace whyoom::rules {

using Result = std::optional<Finding>;
using Rule = Result(const Facts& job);

Rule no_failure, cpu_pool, pinned_host, other_error, oversized, stale_heap, configured_limit, quota, card_had_room,
    page_cache, other_process, library_starved, other_framework, outside_pool, taken_outside_pool, fragmentation,
    map_alone, card_unknown, too_little_known, capacity;
Rule leak, survived_refusal, stray_contexts, activations, model_state, huge_tensor, reference_cycle, outlier_batch,
    spike, deferred_frees, private_pool, workspace, imbalance, dataset_on_gpu;

enum When : uint8_t {
  kUndecided,    // until a rule has given the cause
  kGpuShortage,  // also afterwards, for a row that matters without being the cause
  kAnyJob,       // a pattern
  kShortage,     // a pattern, of a job that ran out of memory
};

// The first decisive finding gives the cause.
inline constexpr std::pair<Rule*, When> kRules[] = {
    {no_failure, kUndecided},
    {cpu_pool, kUndecided},
    {pinned_host, kUndecided},
    {other_error, kUndecided},
    {oversized, kUndecided},
    {stale_heap, kUndecided},
    {configured_limit, kUndecided},
    {quota, kUndecided},
    {card_had_room, kUndecided},
    {page_cache, kUndecided},
    {other_process, kGpuShortage},
    {library_starved, kUndecided},
    {other_framework, kUndecided},
    {outside_pool, kGpuShortage},
    {taken_outside_pool, kUndecided},
    {fragmentation, kUndecided},
    {map_alone, kUndecided},
    {card_unknown, kUndecided},
    {too_little_known, kUndecided},
    {capacity, kUndecided},
    {leak, kAnyJob},
    {survived_refusal, kAnyJob},
    {stray_contexts, kShortage},
    {activations, kShortage},
    {model_state, kShortage},
    {huge_tensor, kShortage},
    {reference_cycle, kShortage},
    {outlier_batch, kShortage},
    {spike, kShortage},
    {deferred_frees, kShortage},
    {private_pool, kShortage},
    {workspace, kShortage},
    {imbalance, kShortage},
    {dataset_on_gpu, kShortage},
};

// Where the first pattern is found, the second is only another name for it.
inline constexpr std::pair<std::string_view, std::string_view> kSameBytes[] = {
    {"reference_cycle", "leak"},       {"outlier_batch", "activations"},  {"evaluation_spike", "activations"},
    {"private_pool", "fragmentation"}, {"dataset_on_gpu", "huge_tensor"}, {"workspace", "huge_tensor"},
    {"leak", "huge_tensor"},           {"growing_cache", "huge_tensor"}};

// Without autograd, only a few layers' outputs are live at once.
inline constexpr uint64_t kFewestKeptForBackward = 12;

inline Finding decide(Cause cause, Message summary, std::optional<Frame> line = {},
                      std::vector<Message> evidence = {}) {
  return {.summary = std::move(summary),
          .line = std::move(line),
          .cause = cause,
          .decisive = true,
          .evidence = std::move(evidence)};
}

// Lists a finding under a pattern's name, with the bytes that it accounts for.
inline Finding named(std::string_view pattern, uint64_t bytes, Finding finding) {
  finding.pattern = pattern;
  finding.bytes = bytes;
  return finding;
}

// `title` is "pattern." and the pattern's name.
inline Finding pattern(Message title, uint64_t bytes, Weight weight, Message summary, std::optional<Frame> line = {}) {
  const std::string_view name = title.key.substr(title.key.find('.') + 1);
  return {std::move(summary), std::move(line), name, std::move(title), bytes, weight};
}

inline Weight if_so(bool telling, Weight weight) { return telling ? weight : Weight::kAside; }

}  // namespace whyoom::rules
