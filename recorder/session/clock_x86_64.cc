// clock_gettime waits for earlier instructions to finish, and a bare read of the time-stamp counter does not. So each
// thread asks the kernel's clock about once a millisecond, and counts ticks in between. A counter that jumps, as when
// a virtual machine moves, only makes the thread ask again.
#include <algorithm>

#include "recorder/session/clock.h"

namespace whyoom::recorder {
namespace {

constexpr uint64_t kWindowTicks = 1 << 22;
constexpr uint64_t kLongestReadingTicks = 1 << 10;  // a slower reading was interrupted
constexpr uint64_t kLongestBaselineNs = 1 << 30;
constexpr int kRateShift = 32;

struct ThreadClock {
  uint64_t anchor_ticks;
  uint64_t anchor_ns;
  uint64_t rate;  // nanoseconds a tick, shifted; 0 until it is known
  uint64_t latest_ns;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local ThreadClock thread_clock{};

[[gnu::noinline]] uint64_t ask_kernel(ThreadClock& clock, uint64_t ticks) {
  const uint64_t ns = clock_ns();
  const uint64_t ticks_passed = ticks - clock.anchor_ticks;
  if (ticks_passed < kWindowTicks || __builtin_ia32_rdtsc() - ticks > kLongestReadingTicks) return ns;
  const uint64_t ns_passed = ns - clock.anchor_ns;
  clock.rate = ns_passed < kLongestBaselineNs ? (ns_passed << kRateShift) / ticks_passed : 0;
  clock.anchor_ticks = ticks;
  clock.anchor_ns = ns;
  return ns;
}

}  // namespace

uint64_t clock_us() {
  ThreadClock& clock = thread_clock;
  const uint64_t ticks = __builtin_ia32_rdtsc();
  const uint64_t passed = ticks - clock.anchor_ticks;
  const uint64_t ns = passed < kWindowTicks && clock.rate != 0 ? clock.anchor_ns + (passed * clock.rate >> kRateShift)
                                                               : ask_kernel(clock, ticks);
  clock.latest_ns = std::max(clock.latest_ns, ns);
  return clock.latest_ns / 1000;
}

}  // namespace whyoom::recorder
