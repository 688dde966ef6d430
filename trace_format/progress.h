// How far the current pass over an input has come. Readers set it, and the command may draw it.
#pragma once

#include <atomic>
#include <cstdint>

namespace whyoom::progress {

inline constinit std::atomic<float> fraction{0};
// While many inputs are read side by side, their count is the measure.
inline constinit std::atomic<bool> counting_inputs{false};

inline void set(uint64_t done, uint64_t total, bool of_inputs = false) {
  if (total == 0 || of_inputs != counting_inputs.load(std::memory_order_relaxed)) return;
  fraction.store(static_cast<float>(done) / static_cast<float>(total), std::memory_order_relaxed);
}

}  // namespace whyoom::progress
