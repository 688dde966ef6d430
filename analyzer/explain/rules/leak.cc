// Memory that grows with every step: blocks that are never freed, or one that is replaced by an ever larger one.
#include <algorithm>

#include "analyzer/explain/rules/rules.h"

namespace whyoom::rules {
namespace {

constexpr uint64_t kFewestBirths = 3;
constexpr uint64_t kFewestBirthsToWarn = 5;
constexpr uint64_t kMostStepsLeftToWarn = 1'000'000;

struct Growing {
  double bytes_per_step = 0;
  uint64_t since = 0;
  uint64_t births = 0;
  bool replaced = false;
  bool was_cleared = false;
};

using Source = std::pair<uint32_t, bool>;  // a place, and whether its blocks are main ones

// `births` has the live bytes by the step of their birth.
std::optional<Growing> find_kept(const Facts& job, const PlaceLife& life, const std::map<uint64_t, uint64_t>& births) {
  if (births.size() < (job.failed() ? kFewestBirths : kFewestBirthsToWarn)) return std::nullopt;
  const uint64_t oldest = births.begin()->first;
  const uint64_t newest = births.rbegin()->first;
  const uint64_t spacing = (newest - oldest) / (births.size() - 1);
  if (job.phases().step() - newest > 2 * spacing + 1) return std::nullopt;
  // The newest may yet be freed, and lies outside the span that is measured.
  uint64_t kept = 0;
  for (const auto& [step, bytes] : births) kept += step != newest ? bytes : 0;
  // A queue gives its old blocks back. So does a list that is cleared, which is a leak only if it fails before that.
  const bool gives_back = life.released * 4 > kept;
  if (gives_back && (!job.failed() || life.last_release_step > oldest + 1)) return std::nullopt;
  return Growing{static_cast<double>(kept) / static_cast<double>(newest - oldest), oldest, births.size(), false,
                 gives_back};
}

std::optional<Growing> find_replaced(const Facts& job, const PlaceLife& life) {
  // A job that ended well with such a block most likely built it on purpose, as generation does its cache.
  if (life.rises < kFewestRises || !job.failed()) return std::nullopt;
  const uint64_t span = life.last_rise_step - life.first_rise_step;
  if (job.phases().step() - life.last_rise_step > 2 * span / life.rises + 2) return std::nullopt;
  return Growing{static_cast<double>(life.carried - life.carried_at_first_rise) / static_cast<double>(span),
                 life.first_rise_step, life.rises, true};
}

std::map<Source, Growing> find_growing(const Facts& job) {
  const Phases& phases = job.phases();
  std::map<Source, std::map<uint64_t, uint64_t>> births;
  for (const AgedBlock& block : phases.blocks) {
    auto& of_source = births[{block.place, block.main}];
    if (block.step != 0 && block.step != phases.step()) of_source[block.step] += block.bytes;
  }
  std::map<Source, Growing> growing;
  for (const auto& [source, by_step] : births) {
    const PlaceLife life = source.second ? phases.places[source.first] : PlaceLife();
    // An optimizer makes its state when a parameter first has a gradient, which may be in any step.
    if (life.role == Role::kOptimizer && (!job.failed() || !phases.saw_backward)) continue;
    // With no training, a loop that makes weights is building one model.
    if (life.role == Role::kWeights && !phases.saw_backward) continue;
    if (const auto found = find_kept(job, life, by_step).or_else([&] { return find_replaced(job, life); }))
      growing[source] = *found;
  }
  return growing;
}

// Generation extends its tensors along the sequence. Results that pile up are joined along the batch.
bool is_cache(const Facts& job, const AgedBlock& block, const Growing& growing) {
  if (job.phases().saw_backward) return false;
  const auto& now = job.store.catalog.tensors[block.tensor].shape();
  const auto& before = job.store.catalog.tensors[job.phases().life(block).first_tensor].shape();
  return job.shows(block, kGenerates) ||
         (growing.replaced && now.size() >= 2 && now.size() == before.size() && now[0] == before[0]);
}

bool deserves_warning(const Facts& job, const Blame& blame, const Growth& growth) {
  const Phases& phases = job.phases();
  if (!phases.counts_steps || job.shows(blame.largest, kGenerates)) return false;
  const bool soon =
      growth.steps_left ? *growth.steps_left <= kMostStepsLeftToWarn : at_least(blame.bytes, 5, phases.demand);
  if (phases.saw_backward) return soon && growth.bytes_per_step >= kMiB / 16;
  // Any other loop may be one that loads weights or data, which does little else.
  const bool does_more = std::ranges::count(phases.places, true, &PlaceLife::in_loop) > 1;
  return soon && (does_more || !job.store.ending.went_well()) && at_least(blame.bytes, 1, job.capacity().value_or(0));
}

}  // namespace

Result leak(const Facts& job) {
  const Phases& phases = job.phases();
  if (!phases.still_looping) return std::nullopt;
  const std::map<Source, Growing> sources = find_growing(job);
  // Of the current step's blocks, those of a failed job are still in use.
  const Blame blame = job.blame([&](const AgedBlock& block) {
    const auto source = sources.find({block.place, block.main});
    return source != sources.end() && (source->second.replaced || block.step != phases.step() || !job.failed());
  });
  if (blame.count == 0) return std::nullopt;
  const Growing& growing = sources.at({blame.largest.place, blame.largest.main});

  double per_step = 0;
  std::map<Role, uint64_t> roles;
  for (const auto& [source, found] : sources) {
    per_step += found.bytes_per_step;
    ++roles[phases.places[source.first].role];
  }
  const StepLog& steps = phases.steps;
  Growth growth{static_cast<uint64_t>(per_step),
                (steps.current().time - steps.finished().front().time) / (phases.step() - 1)};
  if (growth.bytes_per_step == 0) return std::nullopt;
  if (const std::optional<uint64_t> capacity = job.capacity(); capacity && !job.failed()) {
    const uint64_t peak = std::max(steps.previous().peak + growth.bytes_per_step, steps.current().peak);
    growth.steps_left = less(*capacity, peak) / growth.bytes_per_step;
  }
  const uint64_t whole = job.pool_size() + (blame.largest.main ? 0 : blame.bytes);
  if (job.failed() ? !at_least(blame.bytes, 2, whole) : !deserves_warning(job, blame, growth)) return std::nullopt;

  const bool cache = is_cache(job, blame.largest, growing);
  // Earlier steps fitted, so even a small leak is what made the difference, provided that it covers what was missing.
  const bool telling = !job.failed() || blame.bytes >= job.need.shortfall || at_least(blame.bytes, 20, whole);
  Finding finding =
      pattern(cache ? "pattern.growing_cache" : "pattern.leak", blame.bytes, if_so(telling, Weight::kChange),
              {"leak.summary", blame.where, only_if(!at_least(blame.line_bytes, 95, blame.bytes), blame.lines - 1),
               only_if(phases.counts_steps, growth.bytes_per_step), job.share(blame.bytes),
               growth.steps_left.transform([](uint64_t left) { return left + 1; })},
              blame.where.line());
  finding.growth = only_if(phases.counts_steps, growth);
  if (cache && job.shows(blame.largest, kGenerates)) finding.evidence.emplace_back("leak.generation");
  if (growing.replaced) {
    finding.evidence.emplace_back("leak.replaced", growing.births);
  } else if (phases.counts_steps) {
    finding.evidence.emplace_back("leak.births", growing.births, phases.step() - growing.since);
  }
  const bool whole_graph = roles[Role::kModel] >= 2 && !growing.replaced;
  if (whole_graph) {
    // The last thing that a step keeps is the nearest to whatever holds on to the rest.
    const auto order = [&](const auto& source) { return phases.places[source.first.first].order; };
    const uint32_t last = std::ranges::max_element(sources, {}, order)->first.first;
    finding.evidence.emplace_back("leak.graph",
                                  job.blame([&](const AgedBlock& block) { return block.place == last; }).where);
  }
  if (cache || !blame.largest.main || job.framework.empty()) {
    finding.fixes.push_back({cache ? "fix.bound_cache" : "fix.free_each_step"});
  } else if (!whole_graph || !job.add_if_spelled(finding, "fix.detach")) {
    finding.fixes.push_back({growing.replaced             ? "fix.join_once"
                             : roles[Role::kWeights] != 0 ? "fix.drop_models"
                                                          : "fix.stop_keeping"});
  }
  // A collector that always runs at one point of the step cannot be told from a list that the script clears.
  if (growing.was_cleared && !job.framework.empty()) {
    finding.evidence.emplace_back("leak.cleared", phases.life(blame.largest).last_release_step);
    finding.fixes.push_back({"fix.collect.if_cycle"});
  }
  return finding;
}

}  // namespace whyoom::rules
