#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace whyoom {

// One turn of the job's main loop. In a long run, one entry stands for all steps up to the next entry.
struct Step {
  uint64_t number = 0;  // from 1
  uint64_t time = 0;    // of its first allocation
  uint64_t floor = 0;   // the least and the most that live blocks had asked for
  uint64_t peak = 0;
};

// Each step's floor and peak. Past `kMostEntries`, neighbours are merged, so a long run takes no more memory.
class StepLog {
 public:
  static constexpr size_t kMostEntries = 1 << 14;

  void begin_step(uint64_t time, uint64_t live);
  void observe(uint64_t live) {
    current_.floor = std::min(current_.floor, live);
    current_.peak = std::max(current_.peak, live);
  }

  // Number 0 until the first step begins.
  const Step& current() const { return current_; }
  const Step& previous() const { return previous_; }
  const std::vector<Step>& finished() const { return finished_; }
  std::vector<Step> all() const;

 private:
  void append(std::vector<Step>& steps, const Step& step) const;

  std::vector<Step> finished_;
  Step current_;
  Step previous_;
  uint64_t stride_ = 1;
};

}  // namespace whyoom
