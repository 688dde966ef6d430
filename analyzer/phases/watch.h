// Follows a running job's steps as its events arrive, for a display that cannot read the trace twice.
#pragma once

#include "analyzer/phases/loop.h"
#include "analyzer/phases/step_log.h"

namespace whyoom {

class GrowthWatch {
 public:
  explicit GrowthWatch(const Catalog& catalog) : census_(catalog) {}

  // `live` is what the blocks on the event's device have asked for, once the event is applied.
  void add(const Event& event, uint64_t live);
  // For each Step note.
  void begin_run();

  // Absent unless the floor of the device's recent steps rises steadily. `capacity` is what its blocks may take, or 0.
  std::optional<Growth> growth(int device, uint64_t capacity) const;

 private:
  struct Followed {
    uint64_t next_review = 8;  // the loop is looked for again whenever the census has grown by a quarter
    std::optional<Loop> loop;
    std::optional<StepClock> clock;
    StepLog steps;
  };

  void review(uint16_t heap, Followed& followed);

  Census census_;
  std::vector<Followed> heaps_;
};

}  // namespace whyoom
