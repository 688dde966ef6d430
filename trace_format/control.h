// The control page: a small private file that a job maps, through which its owner starts and ends traces.
// It needs no ptrace, signal or socket, and is found by its name in /proc/PID/maps.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <climits>
#include <cstring>
#include <string>
#include <string_view>

namespace whyoom {

inline constexpr std::string_view kControlPrefix = "whyoom-control.";
inline constexpr uint64_t kControlMagic = 0x31636d6f6f796877;  // "whyoomc1"

// The other side may be writing, so a reader trusts no terminator.
struct SharedText {
  char bytes[PATH_MAX];

  std::string get() const { return {bytes, strnlen(bytes, sizeof bytes)}; }
  void set(std::string_view text) { bytes[text.copy(bytes, sizeof bytes - 1)] = 0; }
};

// std::atomic's own wait has no time limit, and does not reach another process.
struct SharedWord : std::atomic<uint32_t> {
  void wake() { syscall(SYS_futex, this, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0); }
  void publish(uint32_t value) {
    store(value);
    wake();
  }
  // May return early.
  void wait_while(uint32_t value, std::chrono::microseconds longest) const {
    const timespec limit{longest.count() / 1'000'000, longest.count() % 1'000'000 * 1000};
    syscall(SYS_futex, this, FUTEX_WAIT, value, &limit, nullptr, 0);
  }
};

struct ControlPage {
  enum Status : uint32_t {
    kRecordedFromStart,  // takes no request
    kWaiting,            // dormant, or detached
    kAttached,
    kStopped,  // `problem` says why
    kExited,
  };
  enum Request : uint32_t { kAttach, kDetach };

  std::atomic<uint64_t> magic;  // written last

  // The job writes these.
  SharedWord status;
  SharedWord answered;
  uint32_t journal_key;
  SharedText trace;  // the latest; paths are as the job sees them
  SharedText temporary_folder;
  SharedText problem;  // empty if the last request was met

  // The command writes these, and moves `asked` on last.
  SharedWord asked;
  uint32_t request;
  uint64_t duration_us;  // 0: until it is told
  uint64_t max_size;
  SharedText directory;
};

}  // namespace whyoom
