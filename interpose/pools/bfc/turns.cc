#include "interpose/pools/bfc/turns.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <utility>

#include "interpose/pools/bfc/processor.h"
#include "recorder/session/thread.h"
#include "recorder/session/uncancellable.h"

namespace whyoom::interpose::bfc {
namespace {

constexpr int kSpins = 200;
constexpr auto kPatience = std::chrono::microseconds(200);
// BFC gives up after ten seconds, and logs its heap. Others wait for that, so that the trace shows the same heap.
constexpr int64_t kLastTryFromMs = 9'950;
constexpr int64_t kLastTryUntilMs = 12'000;

int64_t coarse_ms() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
}

// Where /proc cannot say, it is safer to assume so.
bool thread_sleeps(uint32_t thread) {
  char text[128];
  snprintf(text, sizeof text, "/proc/self/task/%u/stat", thread);
  const int file = open(text, O_RDONLY | O_CLOEXEC);
  if (file < 0) return true;
  const ssize_t length = read(file, text, sizeof text - 1);
  close(file);
  text[std::max<ssize_t>(length, 0)] = 0;
  const char* name_end = strrchr(text, ')');
  return name_end == nullptr || strncmp(name_end, ") S", 3) == 0;
}

}  // namespace

Turns::Turn::Turn(Turns& turns) : turns_(turns), lock_(turns.mutex_, std::defer_lock) {
  for (int spin = 0; spin < kSpins && turns.busy_.load(std::memory_order_relaxed); ++spin) relax();
  lock_.lock();
  if (shared()) [[unlikely]] {
    turns.wait_until_open(lock_);
  }
  turns.busy_.store(true, std::memory_order_relaxed);
}

Turns::Turn::~Turn() {
  if (!lock_.owns_lock()) lock_.lock();  // the allocator threw
  turns_.busy_.store(false, std::memory_order_relaxed);
  if (thread_ == 0) return;
  Turn** link = &turns_.requests_;
  while (*link != this) link = &(*link)->next_;
  *link = next_;
  turns_.changed_.notify_all();
}

void Turns::Turn::begin_request() {
  const recorder::ThreadCache* cache = recorder::thread_slots.cache;
  thread_ = cache != nullptr ? cache->id() : ~0U;
  in_driver_call_ = &recorder::thread_slots.in_driver_call;
  began_ms_ = coarse_ms();
  next_ = std::exchange(turns_.requests_, this);
  lock_.unlock();
}

// A request that waits for the driver holds the allocator's own lock, and so needs nobody's help.
bool Turns::Turn::is_asleep() const {
  return thread_sleeps(thread_) && !__atomic_load_n(in_driver_call_, __ATOMIC_RELAXED);
}

bool Turns::Turn::keeps_others_out() const {
  const int64_t age = coarse_ms() - began_ms_;
  return !seen_asleep_ || (age >= kLastTryFromMs && age < kLastTryUntilMs);
}

bool Turns::closed() const {
  const Turn* request = requests_;
  while (request != nullptr && !request->keeps_others_out()) request = request->next_;
  return request != nullptr;
}

void Turns::wait_until_open(std::unique_lock<std::mutex>& lock) {
  const int job_errno = errno;
  const recorder::Uncancellable uncancellable;
  while (closed()) {
    if (changed_.wait_for(lock, kPatience) != std::cv_status::timeout) continue;
    for (Turn* request = requests_; request != nullptr; request = request->next_) {
      if (!request->seen_asleep_) request->seen_asleep_ = request->is_asleep();
    }
  }
  errno = job_errno;
}

}  // namespace whyoom::interpose::bfc
