#pragma once

#include "analyzer/whatif/recorded_pool.h"

namespace whyoom {

// Follows how much of the card a pool could have: the card, less other processes and the process's other memory.
class Room {
 public:
  explicit Room(const RecordedPool& pool);

  void load_checkpoint(const Columns& checkpoint);
  // An event of another heap.
  void on_event(const Event& event);

  // Call between requests, when the driver's figures and the pool's agree. kUnlimited if the input has no samples.
  uint64_t at(uint64_t time, uint64_t reserved);
  // Whether the process's other memory has grown since this was last asked.
  bool others_grew();
  // The pool was refused while the card had room, under no known cap. Its own peak stands in for that cap.
  bool is_guessed() const { return guess_ != kUnlimited; }

 private:
  const Catalog& catalog_;
  int device_;
  std::vector<const DeviceSample*> samples_;
  uint64_t guess_ = kUnlimited;
  size_t current_ = 0;
  Replay driver_;
  uint64_t driver_bytes_ = 0;
  uint64_t outside_ = 0;
  uint64_t outside_when_asked_ = 0;
  uint64_t proven_ = 0;  // held since the estimate last changed
};

}  // namespace whyoom
