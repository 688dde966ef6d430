#pragma once

#include <cstdint>
#include <ctime>

namespace whyoom::recorder {

inline uint64_t clock_ns() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * uint64_t{1'000'000'000} + time.tv_nsec;
}

// CLOCK_MONOTONIC in microseconds, to within one, as cheaply as this processor allows. A thread never sees it go back.
uint64_t clock_us();

}  // namespace whyoom::recorder
