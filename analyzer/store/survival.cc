#include "analyzer/store/survival.h"

#include <algorithm>
#include <utility>

namespace whyoom {
namespace {

// Fewer may be an error handler that logs something before it gives up.
constexpr uint64_t kBlocksOfRealWork = 8;
constexpr uint32_t kAnyThread = UINT32_MAX;

}  // namespace

bool Ending::raised_out_of_memory() const {
  return std::ranges::any_of(exception_types, [](const std::string& type) {
    return type.ends_with("OutOfMemoryError") || type.ends_with("ResourceExhaustedError");
  });
}

void SurvivalJudge::on_refusal(RefusalAt refusal) {
  if (refusal.refusal.inside_pool()) return;
  if (refusal.refusal.harmless()) return count_survived(refusal, 1);
  refusal.by_bfc = uses_bfc(catalog_.heaps[refusal.refusal.heap()].framework());
  const std::pair key(refusal.by_bfc ? kAnyThread : refusal.refusal.thread(), refusal.device);
  if (const auto found = open_.find(key); found != open_.end()) {
    Open& earlier = found->second;
    // A pool refuses by exception, so asking again means that it was caught. An error code may just be ignored.
    if (!earlier.first.by_pool && !refusal.by_pool && earlier.later_blocks == 0) {
      ++earlier.count;
      return;
    }
    const bool asked_again =
        earlier.first.refusal.thread() == refusal.refusal.thread() && !in_graph(refusal.refusal.site());
    if (refusal.by_bfc && !earlier.step_ended && !asked_again) {
      ++earlier.count;
      return;
    }
    note_survived(earlier);
  }
  open_[key] = {std::move(refusal)};
}

void SurvivalJudge::on_step() {
  for (auto& [key, open] : open_) open.step_ended = true;
}

void SurvivalJudge::on_allocation(const Event& event, const trace::Heap& heap) {
  for (const uint32_t thread : {event.thread, kAnyThread}) {
    const auto found = open_.find({thread, heap.device()});
    if (found == open_.end() || (found->second.first.by_pool && !is_pool(heap))) continue;
    Open& open = found->second;
    const trace::Refusal& refusal = open.first.refusal;
    if (open.first.by_bfc && !open.step_ended && (event.thread != refusal.thread() || in_graph(event.site))) continue;
    open.later_bytes += event.requested;
    const bool retried = event.site != 0 && event.site == refusal.site();
    const bool made_do = refusal.has_requested() && open.later_bytes >= refusal.requested() / 2;
    if (++open.later_blocks < kBlocksOfRealWork && !retried && !made_do) continue;
    note_survived(open);
    open_.erase(found);
  }
}

void SurvivalJudge::note_survived(const Open& open) {
  if (last_survived_) count_survived(last_survived_->first, last_survived_->count);
  last_survived_ = open;
}

void SurvivalJudge::count_survived(const RefusalAt& refusal, uint64_t count) {
  const uint64_t bytes = refusal.refusal.requested();
  result_.survived_count += count;
  std::optional<RefusalAt>& largest = result_.largest_survived;
  if (!largest || bytes > largest->refusal.requested()) largest = refusal;
  SurvivedAtSite& at_site = result_.survived[refusal.refusal.site()];
  if (at_site.count == 0 || bytes > at_site.largest.refusal.requested()) at_site.largest = refusal;
  at_site.smallest = at_site.count == 0 ? bytes : std::min(at_site.smallest, bytes);
  at_site.count += count;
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
    fatal = last_survived_->first;
    --last_survived_->count;
  }
  if (last_survived_ && last_survived_->count != 0) count_survived(last_survived_->first, last_survived_->count);
  return std::move(result_);
}

}  // namespace whyoom
