#include "recorder/session/fork_guard.h"

#include <pthread.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <thread>

#include "recorder/session/uncancellable.h"

namespace whyoom::recorder {
namespace {

using namespace std::chrono_literals;

constexpr auto kForkPatience = 2s;
// New guards hold back this long for a fork that is still waiting. Without it, overlapping guards would starve it.
constexpr auto kCourtesy = 50ms;
constexpr uint32_t kOneFork = 1 << 20;

constinit std::atomic<uint32_t> holders{0};  // guards, and kOneFork for each fork under way
constinit std::atomic<uint32_t> waiting_forks{0};
constinit std::atomic<bool> forked_a_child{false};
[[gnu::tls_model("initial-exec")]] constinit thread_local uint32_t guard_depth = 0;

template <class Condition>
bool wait_until(std::chrono::milliseconds longest, const Condition& condition) {
  if (condition()) return true;
  const int job_errno = errno;
  const Uncancellable uncancellable;
  bool met = false;
  for (const auto deadline = std::chrono::steady_clock::now() + longest;
       !met && std::chrono::steady_clock::now() < deadline; met = condition()) {
    std::this_thread::sleep_for(20us);
  }
  errno = job_errno;
  return met;
}

// Adds `share` to the holders, once they are `compatible` or patience has run out.
template <class Predicate>
void join_holders(uint32_t share, const Predicate& compatible) {
  const bool joined = wait_until(kForkPatience, [&] {
    for (uint32_t seen = holders; compatible(seen);) {
      if (holders.compare_exchange_weak(seen, seen + share)) return true;
    }
    return false;
  });
  if (!joined) holders += share;
}

void before_fork() {
  const uint32_t own_guard = guard_depth != 0;
  ++waiting_forks;
  join_holders(kOneFork, [&](uint32_t seen) { return seen % kOneFork == own_guard; });
  --waiting_forks;
  ++guard_depth;  // another library's fork handler may call a hook
}

void after_fork_in_parent() {
  --guard_depth;
  holders -= kOneFork;
  forked_a_child = true;
}

void after_fork_in_child() {
  holders = --guard_depth != 0;
  waiting_forks = 0;
  forked_a_child = false;
}

[[gnu::constructor(101)]] void watch_forks() { pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child); }

}  // namespace

ForkGuard::ForkGuard() {
  if (guard_depth++ != 0) return;
  wait_until(kCourtesy, [] { return waiting_forks == 0; });
  join_holders(1, [](uint32_t seen) { return seen < kOneFork; });
}

ForkGuard::~ForkGuard() {
  if (--guard_depth == 0) --holders;
}

bool has_forked_a_child() { return forked_a_child; }

}  // namespace whyoom::recorder
