#include "analyzer/phases/watch.h"

#include <span>

namespace whyoom {
namespace {

constexpr size_t kStretches = 4;
constexpr size_t kFewestSteps = 2 * kStretches;

}  // namespace

void GrowthWatch::add(const Event& event, uint64_t live) {
  census_.add(event);
  if (event.heap >= heaps_.size()) heaps_.resize(event.heap + 1);
  Followed& followed = heaps_[event.heap];
  if (event.kind == EventKind::ALLOC) {
    if (census_.heap(event.heap).allocations >= followed.next_review) review(event.heap, followed);
    const PlacedSite placed = census_.places().find(event.site);
    if (followed.clock && followed.clock->starts_step(event, placed, census_.places()[placed.place])) {
      followed.steps.begin_step(event.time, live - std::min(live, event.requested));
    }
  }
  followed.steps.observe(live);
}

void GrowthWatch::begin_run() {
  census_.begin_run();
  for (Followed& followed : heaps_) {
    if (followed.clock) followed.clock->begin_run();
  }
}

void GrowthWatch::review(uint16_t heap, Followed& followed) {
  followed.next_review += followed.next_review / 4;
  std::optional<Loop> loop = find_loop(census_, heap);
  if (!loop || (followed.loop && loop->opener == followed.loop->opener && loop->turn == followed.loop->turn)) return;
  followed = {followed.next_review, loop, StepClock(*loop), {}};
}

std::optional<Growth> GrowthWatch::growth(int device, uint64_t capacity) const {
  const uint16_t heap = census_.main_heap(device);
  if (heap == 0) return std::nullopt;
  const StepLog& log = heaps_[heap].steps;
  if (log.finished().size() < kFewestSteps) return std::nullopt;

  // Warm-up is left out. Comparing the lowest floors of stretches lets neither a sawtooth nor a large batch pass for
  // growth.
  const size_t length = log.finished().size() / (kStretches + 1);
  const auto recent = std::span(log.finished()).last(kStretches * length);
  std::array<Step, kStretches> lowest;
  for (size_t stretch = 0; stretch < kStretches; ++stretch) {
    lowest[stretch] = std::ranges::min(recent.subspan(stretch * length, length), {}, &Step::floor);
    if (stretch != 0 && lowest[stretch].floor <= lowest[stretch - 1].floor) return std::nullopt;
  }
  const uint64_t steps = lowest.back().number - lowest.front().number;
  Growth growth{(lowest.back().floor - lowest.front().floor) / steps,
                (lowest.back().time - lowest.front().time) / steps};
  if (growth.bytes_per_step == 0) return std::nullopt;
  if (capacity != 0) growth.steps_left = (capacity - std::min(capacity, log.previous().peak)) / growth.bytes_per_step;
  return growth;
}

}  // namespace whyoom
