#include "analyzer/survival.h"

#include <algorithm>
#include <utility>

namespace whyoom {
namespace {

// Fewer may be an error handler that logs something before it gives up.
constexpr uint64_t kBlocksOfRealWork = 8;

}  // namespace

bool Ending::raised_out_of_memory() const {
  return std::ranges::any_of(exception_types,
                             [](const std::string& type) { return type.ends_with("OutOfMemoryError"); });
}

void SurvivalJudge::on_refusal(RefusalAt refusal) {
  if (refusal.refusal.inside_pool()) return;
  const std::pair key(refusal.refusal.thread(), refusal.device);
  if (const auto earlier = open_.find(key); earlier != open_.end()) {
    // A pool refuses by exception, so asking again means that it was caught. An error code may just be ignored.
    if (!earlier->second.first.by_pool && !refusal.by_pool && earlier->second.later_blocks == 0) {
      ++earlier->second.count;
      return;
    }
    note_survived(earlier->second);
  }
  open_[key] = {std::move(refusal)};
}

void SurvivalJudge::on_allocation(const Event& event, const trace::Heap& heap) {
  const auto found = open_.find({event.thread, heap.device()});
  if (found == open_.end() || (found->second.first.by_pool && !is_pool(heap))) return;
  Open& open = found->second;
  const trace::Refusal& refusal = open.first.refusal;
  open.later_bytes += event.requested;
  const bool retried = event.site != 0 && event.site == refusal.site();
  const bool made_do = refusal.has_requested() && open.later_bytes >= refusal.requested() / 2;
  if (++open.later_blocks < kBlocksOfRealWork && !retried && !made_do) return;
  note_survived(open);
  open_.erase(found);
}

void SurvivalJudge::note_survived(const Open& open) {
  result_.survived_count += open.count;
  if (last_survived_) keep_if_largest(*last_survived_);
  last_survived_ = open.first;
}

void SurvivalJudge::keep_if_largest(const RefusalAt& refusal) {
  std::optional<RefusalAt>& largest = result_.largest_survived;
  if (!largest || refusal.refusal.requested() > largest->refusal.requested()) largest = refusal;
}

Refusals SurvivalJudge::finish(const Ending& ending) && {
  const bool died_of_pool = ending.died_of_out_of_memory();
  const auto precedence = [&](const RefusalAt& refusal) {
    return std::tuple(died_of_pool && !refusal.by_pool, refusal.moment.position, refusal.moment.time);
  };
  std::optional<RefusalAt>& fatal = result_.fatal;
  for (const auto& [key, open] : open_) {
    if (ending.went_well()) {
      note_survived(open);
    } else if (!fatal || precedence(open.first) < precedence(*fatal)) {
      fatal = open.first;
    }
  }
  // A `finally` block did some work, and then the exception ended the job.
  if (!fatal && died_of_pool && last_survived_) {
    fatal = std::exchange(last_survived_, std::nullopt);
    --result_.survived_count;
  }
  if (last_survived_) keep_if_largest(*last_survived_);
  return std::move(result_);
}

}  // namespace whyoom
