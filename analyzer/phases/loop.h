// Finds the job's main loop, with no help from its script.
#pragma once

#include "analyzer/phases/census.h"

namespace whyoom {

struct Loop {
  // What must happen before the opener starts another step.
  enum class Turn { kBackwardPass, kCloser, kOtherPlace, kSameLine };

  uint16_t heap = 0;
  Turn turn = Turn::kOtherPlace;
  uint32_t opener = kNoPlace;  // the place that a step begins with
  uint32_t closer = kNoPlace;
  uint64_t end = 0;           // its last allocation, counted on the heap
  std::vector<bool> members;  // the places that take part in every step
  bool exact = true;          // false: its turns show growth, but are not steps to count

  bool has(uint32_t place) const { return place < members.size() && members[place]; }
};

// In training a step is one forward and backward pass. Otherwise it is a turn of the shortest loop, outside the
// model, that accounts for most of the work since it began.
std::optional<Loop> find_loop(const Census& census, uint16_t heap);

// Takes the allocations of the loop's heap in order.
class StepClock {
 public:
  explicit StepClock(const Loop& loop) : turn_(loop.turn), opener_(loop.opener), closer_(loop.closer) {}

  bool starts_step(const Event& event, PlacedSite placed, const Place& place) {
    if (placed.place == opener_) return at_opener(event, placed, place);
    closed_ |= turn_ == Loop::Turn::kBackwardPass ? place.role == Role::kBackward
                                                  : turn_ != Loop::Turn::kCloser || placed.place == closer_;
    return false;
  }
  void begin_run() { ++runs_; }

 private:
  bool at_opener(const Event& event, PlacedSite placed, const Place& place);

  Loop::Turn turn_;
  uint32_t opener_;
  uint32_t closer_;
  bool closed_ = true;
  uint64_t runs_ = 0;
  uint64_t opened_in_run_ = 0;
  Event previous_;
  int32_t previous_offset_ = 0;
};

}  // namespace whyoom
