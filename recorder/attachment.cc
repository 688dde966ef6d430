#include "recorder/attachment.h"

#include <pthread.h>

#include <algorithm>
#include <mutex>

#include "recorder/control_page.h"
#include "recorder/session.h"
#include "recorder/signals.h"
#include "recorder/traces.h"

namespace whyoom::recorder {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kFollowInterval = 250ms;
constexpr auto kIdleInterval = 1s;
// The job's thread may hold a lock that the request is waiting for.
constexpr auto kJobPatience = 2s;

constinit std::timed_mutex busy;
constinit std::atomic<bool> exiting{false};
[[gnu::tls_model("initial-exec")]] constinit thread_local bool held_for_fork = false;

class Server {
 public:
  Server(ControlPage& page, LateWork work) : page_(page), work_(work) {}

  void run() {
    for (;;) {
      const uint32_t asked = page_.asked;
      if (!step(asked)) return;
      const Clock::duration pause =
          attached_ ? std::clamp<Clock::duration>(deadline_ - Clock::now(), 0s, kFollowInterval) : kIdleInterval;
      page_.asked.wait_while(asked, std::chrono::ceil<std::chrono::microseconds>(pause));
    }
  }

 private:
  bool step(uint32_t asked) {
    const std::lock_guard lock(busy);
    if (exiting) return false;
    if (state == State::kStopped) {
      if (attached_ && work_.leave != nullptr) work_.leave();
      return false;
    }
    try {
      if (attached_ && Clock::now() >= deadline_) detach();
      if (asked != page_.answered) {
        answer(asked);
      } else if (attached_) {
        follow();
      }
      renew_control_page(&page_);
    } catch (const std::exception& error) {
      stop_recording(error.what());
    }
    return true;
  }

  void answer(uint32_t asked) {
    std::string problem;
    if (page_.request == ControlPage::kAttach) {
      problem = attached_ ? "whyoom is attached already" : attach();
    } else if (attached_) {
      detach();
    }
    if (state == State::kStopped) return;
    page_.problem.set(problem);
    page_.answered.publish(asked);
  }

  std::string attach() {
    constexpr uint64_t kLongestUs = uint64_t{1} << 52;
    std::filesystem::path trace;
    try {
      trace = begin_trace(page_.directory.get(), page_.max_size);
    } catch (const std::exception& error) {
      return error.what();
    }
    attached_ = true;
    page_.trace.set(trace.native());
    set_status(ControlPage::kWaiting, ControlPage::kAttached);
    follow();
    const uint64_t duration = std::min(page_.duration_us, kLongestUs);
    deadline_ = Clock::now() + std::chrono::microseconds(duration != 0 ? duration : kLongestUs);
    return {};
  }

  void follow() const {
    if (work_.follow != nullptr) guarded(work_.follow);
  }

  void detach() {
    end_trace();
    attached_ = false;
    if (work_.leave != nullptr) work_.leave();
    set_status(ControlPage::kAttached, ControlPage::kWaiting);
  }

  // Any thread may have stopped the recording meanwhile.
  void set_status(uint32_t from, uint32_t to) const {
    if (page_.status.compare_exchange_strong(from, to)) page_.status.wake();
  }

  ControlPage& page_;
  const LateWork work_;
  bool attached_ = false;
  Clock::time_point deadline_;
};

}  // namespace

void start_serving_requests(ControlPage& page, LateWork work) {
  // A child would inherit the loader's list locked, if it were forked while a hook looks through that.
  if (work.follow != nullptr) {
    pthread_atfork([] { held_for_fork = state != State::kStopped && busy.try_lock_for(kJobPatience); },
                   [] {
                     if (held_for_fork) busy.unlock();
                   },
                   nullptr);
  }
  start_background_thread("whyoom-control", [&page, work] { Server(page, work).run(); });
}

void stop_serving_requests() {
  exiting = true;
  const std::unique_lock lock(busy, kJobPatience);
}

}  // namespace whyoom::recorder
