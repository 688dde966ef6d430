// The refusals among the events that are being removed. Whether one was fatal is judged offline, from the allocations
// and steps that follow it, so each is kept with enough of those.
#pragma once

#include <list>

#include "recorder/thinning/past_usage.h"

namespace whyoom::recorder {

class PastRefusals {
 public:
  static constexpr size_t kMostKept = 64;

  struct Refusal {
    KeptMoment moment;
    std::vector<PlacedNote> aftermath;
    PastUsage::Heap heap;
    uint32_t thread = 0;
    uint64_t requested = 0;
    bool harmless = false;
    bool step_ended = false;
    uint32_t own_blocks = 0;    // in the aftermath, from the refused thread
    uint32_t later_blocks = 0;  // from any thread, in a later step
  };

  void on_refusal(KeptMoment moment, std::string_view fields, const PastUsage& usage);
  // Adds to the latest refusal.
  void on_repeats(uint64_t repeats);
  void on_step();
  bool wants_allocations() const { return wants_allocations_; }
  void on_allocation(const Event& event, Place place, const PastUsage::Heap& heap);

  // Gives up those that were surely survived first, and the first and the largest of those last.
  void keep_at_most(size_t count);
  std::list<Refusal>& kept() { return kept_; }
  uint64_t dropped() const { return dropped_; }

 private:
  std::list<Refusal>::iterator least_needed();

  std::list<Refusal> kept_;
  uint64_t dropped_ = 0;
  bool wants_allocations_ = false;
};

}  // namespace whyoom::recorder
