// The lines of every step, with larger blocks than in any step before.
#include <algorithm>

#include "analyzer/explain/rules/rules.h"

namespace whyoom::rules {
namespace {

constexpr double kOverUsual = 1.5;
constexpr double kOverLargest = 1.05;

double usual_size(const PlaceLife& life) {
  return static_cast<double>(life.largest_sum) / static_cast<double>(life.active_steps);
}

}  // namespace

Result outlier_batch(const Case& job) {
  const Survivor& request = job.request();
  const auto largest_now = [&](const Survivor& block) {
    return std::max(job.life(block).largest_now, block.place == request.place ? request.bytes : 0);
  };
  const auto is_new = [&](const Survivor& block) { return block.main && block.step == job.step(); };
  // A batch only a little larger than the last record is ordinary, where the pool's holes are to blame.
  const double over_largest = job.cause() == Cause::kFragmentation ? kOverUsual : kOverLargest;
  const auto has_grown = [&](const Survivor& block) {
    const PlaceLife& life = job.life(block);
    if (!is_new(block) || life.active_steps == 0) return false;
    const bool always_grows = life.active_steps >= 8 && life.records * 10 >= life.active_steps * 9;
    const auto size = static_cast<double>(largest_now(block));
    return !always_grows && size >= kOverUsual * usual_size(life) &&
           size >= over_largest * static_cast<double>(life.largest_before);
  };
  if (job.step() < 2) return std::nullopt;
  const Blame grown = job.blame_with_request(has_grown);
  uint64_t step_bytes = request.bytes;
  Survivor first = grown.largest;
  for (const Survivor& block : job.lifetimes().survivors) {
    if (is_new(block) && job.category(block) > Category::kOptimizerState) step_bytes += block.bytes;
    if (has_grown(block) && job.life(block).order < job.life(first).order) first = block;
  }
  if (!at_least(grown.bytes, 50, step_bytes) || !at_least(grown.bytes, 5, job.demand())) return std::nullopt;

  const PlaceLife& life = job.life(first);
  const bool is_request = first.place == request.place && request.bytes >= life.largest_now;
  Finding finding{"outlier_batch", "an outlier batch", grown.bytes, {}, grown.line};
  finding.summary = fmt::format(
      "This step's input is {:.1f} times the usual size. It needs over {}, where no earlier "
      "step's peak passed {}.",
      static_cast<double>(largest_now(first)) / usual_size(life), format_bytes(job.demand()),
      format_bytes(std::ranges::max(job.lifetimes().steps.finished(), {}, &Step::peak).peak));
  finding.evidence.push_back(fmt::format(
      "It first shows at {}: {}, against at most {} in {}.", job.where(first).name(),
      job.describe(largest_now(first), is_request ? request.tensor : life.tensor_now),
      job.describe(life.largest_before, life.tensor_before), format_count(life.active_steps, "earlier step")));
  job.advise(finding,
             {.any = "Cap the length of the inputs, or batch by total length rather than by count.",
              .tensorflow = "Cap the length of the inputs, or batch with Dataset.bucket_by_sequence_length and "
                            "smaller batches for long ones.",
              .jax = "Cap the length of the inputs, or pad to a few buckets, with smaller batches for long ones."});
  return Suspect{finding, Weight::kChange};
}

}  // namespace whyoom::rules
