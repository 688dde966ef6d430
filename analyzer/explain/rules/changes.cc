// What sets the failing step apart from those that fitted.
#include <algorithm>

#include "analyzer/explain/rules/rules.h"

namespace whyoom::rules {
namespace {

double usual_size(const PlaceLife& life) {
  return static_cast<double>(life.largest_sum) / static_cast<double>(life.active_steps);
}

uint64_t earlier_peak(const Phases& phases) { return std::ranges::max(phases.steps.finished(), {}, &Step::peak).peak; }

// Whether the model that the loop trains is run here from other code. `same_function` allows another line of the
// function that trains it.
bool runs_trained_model(const Phases& phases, const AgedBlock& block, bool same_function) {
  const Place& here = phases.all_places[block.place];
  for (uint32_t place = 0; place < phases.places.size(); ++place) {
    const Place& trained = phases.all_places[place];
    if (trained.role != Role::kModel || trained.work != here.work || !phases.places[place].in_loop) continue;
    return phases.saw_backward &&
           (trained.caller != here.caller || (same_function && trained.caller_line != here.caller_line));
  }
  return false;
}

}  // namespace

// The lines of every step, with larger blocks than in any step before.
Result outlier_batch(const Facts& job) {
  constexpr double kOverUsual = 1.5;
  const Phases& phases = job.phases();
  if (phases.step() < 2) return std::nullopt;
  const AgedBlock& refused = phases.refused;
  const auto largest_now = [&](const AgedBlock& block) {
    return std::max(phases.life(block).largest_now, block.place == refused.place ? refused.bytes : 0);
  };
  const auto is_new = [&](const AgedBlock& block) { return block.main && block.step == phases.step(); };
  // A batch only a little larger than the last record is ordinary, where the pool's holes are to blame.
  const double over_largest = job.cause == Cause::kFragmentation ? kOverUsual : 1.05;
  const auto has_grown = [&](const AgedBlock& block) {
    const PlaceLife& life = phases.life(block);
    if (!is_new(block) || life.active_steps == 0) return false;
    const bool always_grows = life.active_steps >= 8 && life.records * 10 >= life.active_steps * 9;
    const auto size = static_cast<double>(largest_now(block));
    return !always_grows && size >= kOverUsual * usual_size(life) &&
           size >= over_largest * static_cast<double>(life.largest_before);
  };
  const Blame grown = job.blame_with_request(has_grown);
  uint64_t step_bytes = refused.bytes;
  AgedBlock first = grown.largest;
  for (const AgedBlock& block : phases.blocks) {
    if (is_new(block) && phases.category(block) > Category::kOptimizerState) step_bytes += block.bytes;
    if (has_grown(block) && phases.life(block).order < phases.life(first).order) first = block;
  }
  if (!at_least(grown.bytes, 50, step_bytes) || !at_least(grown.bytes, 5, phases.demand)) return std::nullopt;

  const PlaceLife& life = phases.life(first);
  const bool is_refused = first.place == refused.place && refused.bytes >= life.largest_now;
  Finding finding = pattern("pattern.outlier_batch", grown.bytes, Weight::kChange,
                            {"outlier.summary", static_cast<double>(largest_now(first)) / usual_size(life),
                             phases.demand, earlier_peak(phases)},
                            grown.where.line());
  finding.evidence.emplace_back("outlier.first", job.store.stacks()[first.site],
                                job.tensor(largest_now(first), is_refused ? refused.tensor : life.tensor_now),
                                job.tensor(life.largest_before, life.tensor_before), life.active_steps);
  finding.fixes.push_back({"fix.cap_length"});
  return finding;
}

// Code that the steady steps do not run: an evaluation, or saving or loading a checkpoint.
Result spike(const Facts& job) {
  constexpr uint64_t kLongestWarmUp = 4;
  const Phases& phases = job.phases();
  const uint64_t step = phases.step();
  if (step < 2) return std::nullopt;
  const Blame blame = job.blame_with_request([&](const AgedBlock& block) {
    const PlaceLife& life = phases.life(block);
    // What it left behind may also be what fails the next step. The first step's is set-up.
    const bool recent = block.step == step || (block.step + 1 == step && block.step > 1);
    return block.main && recent && !life.in_loop && (life.active_steps <= 1 || life.active_steps * 4 < step) &&
           life.role != Role::kOptimizer && life.role != Role::kBackward;
  });
  const Blame steady =
      job.blame([&](const AgedBlock& block) { return block.step == step && phases.life(block).in_loop; });
  const PlaceLife& life = phases.life(blame.largest);
  const bool in_model = life.role == Role::kModel;
  // A pass that reached its backward half was training, wherever it was called from.
  const bool trained = in_model && life.met_backward && life.saved != 0 && life.first_step == step;
  if (trained || blame.bytes < steady.bytes || !at_least(blame.bytes, 10, phases.demand)) return std::nullopt;

  const bool keeps_many = blame.count >= kFewestKeptForBackward;
  const bool was_working = step >= 10 && at_least(earlier_peak(phases), 25, phases.demand);
  const bool checkpoint = !in_model && job.shows(blame.largest, kSaves);
  const bool evaluation =
      !checkpoint &&
      (job.shows(blame.largest, kEvaluates | kGenerates) ||
       (in_model && step > kLongestWarmUp && runs_trained_model(phases, blame.largest, was_working || !keeps_many)));
  // Otherwise it may be the real work, after a small warm-up or a loop that loaded the data.
  if (!evaluation && !checkpoint && (!phases.saw_backward || life.role == Role::kWeights || (in_model && !was_working)))
    return std::nullopt;

  Finding finding =
      pattern(evaluation   ? "pattern.evaluation_spike"
              : checkpoint ? "pattern.checkpoint_spike"
                           : "pattern.spike",
              blame.bytes, Weight::kChange, {"spike.summary", blame.where, job.share(blame.bytes)}, blame.where.line());
  finding.evidence.emplace_back("spike.before", earlier_peak(phases));
  if ((in_model || evaluation) && keeps_many) finding.fixes.push_back({"fix.results_to_host"});
  finding.fixes.push_back({checkpoint               ? "fix.checkpoint_on_host"
                           : in_model || evaluation ? "fix.batch.evaluation"
                                                    : "fix.slice.work"});
  return finding;
}

}  // namespace whyoom::rules
