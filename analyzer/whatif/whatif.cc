#include "analyzer/whatif/whatif.h"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/whatif/alternatives.h"
#include "analyzer/whatif/scaling.h"

namespace whyoom {
namespace {

constexpr uint64_t kCardStep = 2 * kMiB;
constexpr uint64_t kLargestBatch = uint64_t{1} << 32;
constexpr double kLeastPairedShare = 0.5;

RecordedPool pool_of(const Investigation& run) {
  int device = run.report.device;
  // On an integrated GPU it is the GPU's pool that crowds the host out.
  const auto sharer = std::ranges::find(run.report.devices, true, &DeviceReport::integrated);
  if (device == kHost && sharer != run.report.devices.end()) device = sharer->device;
  RecordedPool pool = find_pool(run.history, run.history.replay_to(run.moment.position), device);
  if (!pool.cannot_replay.empty()) {
    throw InputError(fmt::format("{} cannot be replayed: {}", run.report.process.trace, pool.cannot_replay));
  }
  return pool;
}

Variant variant_for(const RecordedPool& pool, const Question& question) {
  Variant variant{.capacity = question.capacity};
  if (question.settings) {
    variant.name = variant.settings = *question.settings;
    for (const std::string_view prefix : {"PYTORCH_CUDA_ALLOC_CONF=", "PYTORCH_ALLOC_CONF="}) {
      if (pool.framework == "pytorch" && variant.settings.starts_with(prefix)) variant.settings.erase(0, prefix.size());
    }
    if (variant.settings == "default") variant.settings.clear();
    variant.replaces_settings = true;
    const std::string fraction = "per_process_memory_fraction";
    if (pool.torch_settings(0).in_variable.find(fraction) != std::string::npos) variant.drops = {fraction};
    PoolConfig config = pool.config(0);
    apply_settings(config, variant.settings);
  }
  if (question.capacity) {
    variant.name += fmt::format("{}a pool of {}", variant.name.empty() ? "" : ", ", format_bytes(*question.capacity));
  }
  return variant;
}

WhatIf describe(const Investigation& run, const RecordedPool& pool, const Replayer& replayer,
                const Question& question) {
  const DeviceReport* device = run.report.find_device(pool.device);
  WhatIf result{.trace = run.report.process.trace,
                .device = pool.device,
                .framework = pool.framework,
                .recorded_peak = device != nullptr ? device->main().peak : Totals{},
                .recorded_failure = pool.failure != nullptr,
                .requests = replayer.facts().requests,
                .obstacle = replayer.obstacle()};
  std::ranges::copy_if(run.report.notes, std::back_inserter(result.notes),
                       [](const std::string& note) { return note.starts_with("Read the newest run"); });
  if (!result.obstacle.empty()) return result;
  result.unchanged = replayer.unchanged();
  const auto note = [&](std::string text) { result.notes.push_back(std::move(text)); };
  if (pool.failure != nullptr) {
    note("The recording ends at the failure. A job that gets past that request may still fail at a later one.");
  } else if (!run.history.complete || run.report.failure) {
    note("The recording ends before the job's work did, so only its start is replayed.");
  }
  if (pool.framework == "tensorflow") {
    note(
        "Every request that was met is taken to be needed, though TensorFlow can do without some workspaces. It may "
        "run in less, more slowly.");
  }
  if (const std::optional<uint64_t> start = replayer.facts().late_start) {
    note(
        fmt::format("The replay starts after {}, from the blocks that were live then. Placing them anew leaves no "
                    "holes, so predictions may be too good.",
                    format_duration(*start)));
  }
  if (question.capacity) return result;
  if (!result.unchanged->capacity) {
    note("The input does not say how much the pool could take, so no limit is assumed. Give one with --capacity.");
  } else if (replayer.facts().room_is_guessed) {
    note(
        "The input does not show what limited the pool, so its own peak is taken for that, which may be too low. "
        "Give the real figure with --capacity.");
  }
  return result;
}

std::optional<SmallestCard> find_smallest(const Investigation& run, const RecordedPool& pool, Replayer& replayer,
                                          const Variant& asked) {
  const DeviceReport* device = run.report.find_device(pool.device);
  const PoolReport* held = device != nullptr ? device->find_pool(pool.heap) : nullptr;
  if (held == nullptr || (pool.failure != nullptr && pool.failure->refusal.heap() != pool.heap)) return std::nullopt;
  const uint64_t request = pool.failure != nullptr ? std::min(pool.failure->refusal.requested(), kUnlimited / 4) : 0;
  const uint64_t tensors =
      std::max<int64_t>(device->ledger.bytes(RowKind::kLiveTensors, pool.framework).value_or(0), 0);
  const uint64_t needed = std::min(tensors, held->current.requested) + request;
  const auto with_capacity = [&](uint64_t capacity) {
    Variant variant = asked;
    variant.capacity = capacity;
    return variant;
  };
  const std::optional<Boundary> least = find_least(replayer, {needed - std::min<uint64_t>(needed, 1), kUnlimited / 2,
                                                              round_up(needed / 256 + 1, kCardStep), with_capacity});
  if (!least) return std::nullopt;
  SmallestCard smallest{least->value, {}};
  const Ledger& ledger = device->ledger;
  if (const std::optional<int64_t> context = ledger.bytes(RowKind::kContext)) {
    smallest.card = least->value + *context + ledger.bytes(RowKind::kLibrary).value_or(0) +
                    ledger.bytes(RowKind::kDriverCache).value_or(0) + device->main().current.reserved -
                    held->current.reserved;
  }
  return smallest;
}

}  // namespace

WhatIf ask_what_if(const Investigation& run, const Question& question) {
  const RecordedPool pool = pool_of(run);
  const Variant asked = variant_for(pool, question);
  const bool has_question = question.settings || question.capacity;
  std::vector<Variant> variants;
  if (has_question) variants.push_back(asked);
  if (!question.settings) {
    for (Alternative& alternative : list_alternatives(pool, run.moment.time)) {
      alternative.variant.capacity = question.capacity;
      variants.push_back(std::move(alternative.variant));
    }
    if (!question.capacity && pool.framework == "pytorch" && pool.config(run.moment.time).limit != kUnlimited) {
      variants.push_back({.name = "no memory fraction", .limit = kUnlimited});
    }
  }
  Replayer replayer(pool);
  const std::vector<Outcome> outcomes = replayer.run(variants);
  WhatIf result = describe(run, pool, replayer, question);
  if (!result.obstacle.empty()) return result;
  result.answer = has_question ? outcomes.front() : *result.unchanged;
  result.alternatives.assign(outcomes.begin() + has_question, outcomes.end());
  if (!question.capacity) result.smallest = find_smallest(run, pool, replayer, asked);
  if (result.answer->survived_met != 0) {
    result.notes.push_back(fmt::format("{} that the job did without would be met, and the job would then differ.",
                                       format_count(result.answer->survived_met, "request")));
  }
  return result;
}

WhatIf forecast_batch(std::array<Investigation, 2>& runs, std::array<uint64_t, 2> batches, const Question& question) {
  const std::array pools{pool_of(runs[0]), pool_of(runs[1])};
  if (pools[0].framework != pools[1].framework) throw InputError("the two runs use different frameworks");
  if (pools[0].failure != nullptr && pools[1].failure != nullptr) {
    throw InputError("both runs ran out of memory, and a forecast needs one that did not");
  }
  // A run that failed shows how requests grow, but not all that a step asks for.
  const size_t base = pools[0].failure != nullptr || (pools[1].failure == nullptr && batches[1] > batches[0]);
  const auto base_batch = static_cast<int64_t>(batches[base]);
  Scaling scaling(pools[1 - base], *runs[1 - base].stacks, batches[1 - base], *runs[base].stacks, batches[base]);
  Replayer replayer(pools[base], [&](Batch& batch, bool restart) { scaling.annotate(batch, restart); });
  replayer.run({});
  WhatIf result = describe(runs[base], pools[base], replayer, question);
  if (!result.obstacle.empty()) return result;
  if (!question.capacity && !result.unchanged->capacity) {
    throw InputError(result.trace + " does not say how much the pool could take; give that with --capacity");
  }
  Forecast forecast{.batches = batches, .paired_share = scaling.paired_share()};
  if (forecast.paired_share < kLeastPairedShare && pools[1 - base].failure == nullptr) {
    throw InputError(
        fmt::format("the runs are not of one job: only {:.0f}% of the requested bytes come from the same lines",
                    100 * forecast.paired_share));
  }
  if (scaling.shrinks())
    throw InputError("the run with the larger batch asks for less; are --batches in the order of the inputs?");

  const Variant asked = variant_for(pools[base], question);
  const auto with_batch = [&](uint64_t batch) {
    Variant variant = asked;
    variant.name = fmt::format("batch {}{}{}", batch, asked.name.empty() ? "" : ", ", asked.name);
    variant.more_samples = static_cast<int64_t>(batch) - base_batch;
    return variant;
  };
  std::optional<Boundary> too_large = find_least(replayer, {0, kLargestBatch, 1, with_batch, true});
  const bool seen_failing = pools[1 - base].failure != nullptr && !question.settings && !question.capacity;
  if (seen_failing && batches[1 - base] > batches[base] && (!too_large || too_large->value > batches[1 - base])) {
    too_large = {batches[1 - base], {}};
  }
  if (too_large) forecast.largest_batch = too_large->value - 1;
  if (forecast.largest_batch > 0) forecast.outcome = replayer.run({with_batch(*forecast.largest_batch)}).front();
  result.answer = forecast.outcome;
  result.notes.emplace_back(
      "Each request is taken to grow in a straight line with the batch. Libraries may choose other workspaces at "
      "another size.");
  if (forecast.paired_share < 0.99) {
    result.notes.push_back(
        fmt::format("{:.0f}% of the requested bytes appear in one run only, and are taken to be "
                    "proportional to the batch, so a larger one may fit.",
                    100 * (1 - forecast.paired_share)));
  }
  result.forecast = std::move(forecast);
  return result;
}

}  // namespace whyoom
