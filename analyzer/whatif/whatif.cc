#include "analyzer/whatif/whatif.h"

#include <algorithm>

#include "analyzer/whatif/allocator.h"
#include "analyzer/whatif/scaling.h"

namespace whyoom {
namespace {

constexpr uint64_t kCardStep = 2 * kMiB;
constexpr uint64_t kLargestBatch = uint64_t{1} << 32;
constexpr double kLeastPairedShare = 0.5;

RecordedPool pool_of(const Investigation& run) {
  int device = run.report.device;
  // On an integrated GPU it is the GPU's pool that crowds the host out.
  const auto sharer = std::ranges::find(run.report.devices, true, &MemoryState::integrated);
  if (device == kHost && sharer != run.report.devices.end()) device = sharer->device;
  RecordedPool pool = find_pool(*run.store, run.store->replay_to(run.moment.position), device);
  if (pool.obstacle) throw AnalysisError({"error.no_replay", run.report.process.trace, pool.obstacle});
  return pool;
}

Variant variant_for(const RecordedPool& pool, const Question& question) {
  Variant variant = question.settings
                        ? pool.allocator().parse(pool, question.settings == "default" ? "" : *question.settings)
                        : Variant();
  PoolConfig config = pool.config(0);
  pool.allocator().apply(variant, config);  // bad settings are refused before any replay
  variant.capacity = question.capacity;
  if (question.settings || question.capacity) variant.name = {"variant.asked", question.settings, question.capacity};
  return variant;
}

WhatIf describe(const Investigation& run, const RecordedPool& pool, const Replayer& replayer,
                const Question& question) {
  const MemoryState* device = run.report.find_device(pool.device);
  WhatIf result{.trace = run.report.process.trace,
                .device = pool.device,
                .framework = pool.framework,
                .recorded_peak = device != nullptr ? device->main().peak : Totals{},
                .recorded_failure = pool.failure != nullptr,
                .requests = replayer.facts().requests,
                .obstacle = replayer.obstacle()};
  std::vector<Message>& notes = result.notes;
  std::ranges::copy_if(run.report.notes, std::back_inserter(notes),
                       [](const Message& note) { return note.key == "note.newest_run"; });
  if (result.obstacle) return result;
  result.unchanged = replayer.unchanged();
  if (pool.failure != nullptr) {
    notes.emplace_back("replay.ends_at_failure");
  } else if (run.report.coverage.ends_early || run.report.failure) {
    notes.emplace_back("replay.ends_early");
  }
  if (pool.allocator().traits.has_optional_requests)
    notes.emplace_back("replay.optional_requests", title_of(pool.framework));
  if (const std::optional<uint64_t> start = replayer.facts().late_start)
    notes.emplace_back("replay.starts_late", *start);
  if (question.capacity) return result;
  if (!result.unchanged->capacity) {
    notes.emplace_back("replay.no_capacity");
  } else if (replayer.facts().room_is_guessed) {
    notes.emplace_back("replay.guessed_capacity");
  }
  return result;
}

std::optional<SmallestCard> find_smallest(const Investigation& run, const RecordedPool& pool, Replayer& replayer,
                                          const Variant& asked) {
  const MemoryState* device = run.report.find_device(pool.device);
  const PoolReport* held = device != nullptr ? device->find_pool(pool.heap) : nullptr;
  if (held == nullptr || (pool.failure != nullptr && pool.failure->refusal.heap() != pool.heap)) return std::nullopt;
  const uint64_t request = pool.failure != nullptr ? std::min(pool.failure->refusal.requested(), kUnlimited / 4) : 0;
  const uint64_t needed =
      std::min(device->row(RowKind::kLiveTensors, pool.framework), held->current.requested) + request;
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
    for (Alternative& alternative : pool.alternatives(run.moment.time)) {
      alternative.variant.capacity = question.capacity;
      if (!question.capacity || !alternative.variant.limit) variants.push_back(std::move(alternative.variant));
    }
  }
  Replayer replayer(pool);
  const std::vector<Outcome> outcomes = replayer.run(variants);
  WhatIf result = describe(run, pool, replayer, question);
  if (result.obstacle) return result;
  result.answer = has_question ? outcomes.front() : *result.unchanged;
  result.alternatives.assign(outcomes.begin() + has_question, outcomes.end());
  if (!question.capacity) result.smallest = find_smallest(run, pool, replayer, asked);
  if (result.answer->survived_met != 0) result.notes.emplace_back("replay.meets_more", result.answer->survived_met);
  return result;
}

WhatIf forecast_batch(std::array<Investigation, 2>& runs, std::array<uint64_t, 2> batches, const Question& question) {
  const std::array pools{pool_of(runs[0]), pool_of(runs[1])};
  if (pools[0].framework != pools[1].framework) throw AnalysisError("forecast.frameworks");
  if (pools[0].failure != nullptr && pools[1].failure != nullptr) {
    throw AnalysisError("forecast.both_failed");
  }
  // A run that failed shows how requests grow, but not all that a step asks for.
  const size_t base = pools[0].failure != nullptr || (pools[1].failure == nullptr && batches[1] > batches[0]);
  const auto base_batch = static_cast<int64_t>(batches[base]);
  Scaling scaling(pools[1 - base], runs[1 - base].store->stacks(), batches[1 - base], runs[base].store->stacks(),
                  batches[base]);
  Replayer replayer(pools[base], [&](Batch& batch, bool restart) { scaling.annotate(batch, restart); });
  replayer.run({});
  WhatIf result = describe(runs[base], pools[base], replayer, question);
  if (result.obstacle) return result;
  if (!question.capacity && !result.unchanged->capacity) {
    throw AnalysisError({"forecast.no_capacity", result.trace});
  }
  Forecast forecast{.batches = batches, .paired_share = scaling.paired_share()};
  if (forecast.paired_share < kLeastPairedShare && pools[1 - base].failure == nullptr) {
    throw AnalysisError({"forecast.other_job", 100 * forecast.paired_share});
  }
  if (scaling.shrinks()) throw AnalysisError("forecast.order");

  const Variant asked = variant_for(pools[base], question);
  const auto with_batch = [&](uint64_t batch) {
    Variant variant = asked;
    variant.name = {"variant.batch", batch, asked.name};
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
  result.notes.emplace_back("forecast.linear");
  if (forecast.paired_share < 0.99) result.notes.emplace_back("forecast.unpaired", 100 * (1 - forecast.paired_share));
  result.forecast = std::move(forecast);
  return result;
}

}  // namespace whyoom
