#include "recorder/session/attachment.h"

#include <algorithm>
#include <mutex>

#include "recorder/session/fork_guard.h"
#include "recorder/session/session.h"
#include "recorder/session/signals.h"
#include "recorder/session/traces.h"

namespace whyoom::recorder {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kFollowInterval = 250ms;
constexpr auto kIdleInterval = 1s;
// The job's thread may hold a lock that the request is waiting for.
constexpr auto kJobPatience = 2s;

constinit std::timed_mutex* busy = nullptr;  // a forked child makes its own
constinit std::atomic<bool> exiting{false};

class Server {
 public:
  Server(JobControl& control, LateWork work) : control_(control), work_(work) {}

  void run() {
    while (step(control_.fetch())) {
      const Clock::duration pause =
          attached_ ? std::clamp<Clock::duration>(deadline_ - Clock::now(), 0s, kFollowInterval) : kIdleInterval;
      control_.wait_for_request(std::chrono::ceil<std::chrono::microseconds>(pause));
    }
  }

 private:
  bool step(const ControlPage& page) {
    const std::lock_guard lock(*busy);
    if (exiting) return false;
    if (state == State::kStopped) {
      if (attached_ && work_.leave != nullptr) work_.leave();
      return false;
    }
    try {
      if (attached_ && Clock::now() >= deadline_) detach();
      if (page.asked != page.answered) {
        answer(page);
      } else if (attached_) {
        follow();
      }
      control_.renew();
    } catch (const std::exception& error) {
      stop_recording(error.what());
    }
    return true;
  }

  void answer(const ControlPage& request) {
    std::string problem;
    if (request.request == ControlPage::kAttach) {
      problem = attached_ ? "whyoom is attached already" : attach(request);
    } else if (attached_) {
      detach();
    }
    if (state == State::kStopped) return;
    control_.update([&](ControlPage& page) {
      page.problem.set(problem);
      page.answered.store(request.asked);
    });
  }

  std::string attach(const ControlPage& request) {
    constexpr uint64_t kLongestUs = uint64_t{1} << 52;
    std::filesystem::path trace;
    try {
      trace = begin_trace(request.directory.get(), request.max_size);
    } catch (const std::exception& error) {
      return error.what();
    }
    attached_ = true;
    control_.update([&](ControlPage& page) { page.trace.set(trace.native()); });
    set_status(ControlPage::kWaiting, ControlPage::kAttached);
    follow();
    const uint64_t duration = std::min(request.duration_us, kLongestUs);
    deadline_ = Clock::now() + std::chrono::microseconds(duration != 0 ? duration : kLongestUs);
    return {};
  }

  void follow() const {
    const ForkGuard guard;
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
    control_.update([&](ControlPage& page) { page.status.compare_exchange_strong(from, to); });
  }

  JobControl& control_;
  const LateWork work_;
  bool attached_ = false;
  Clock::time_point deadline_;
};

}  // namespace

void start_serving_requests(JobControl& control, LateWork work) {
  busy = new std::timed_mutex;
  start_background_thread("whyoom-control", [&control, work] { Server(control, work).run(); });
}

void stop_serving_requests() {
  exiting = true;
  if (busy == nullptr) return;
  const std::unique_lock lock(*busy, kJobPatience);
}

}  // namespace whyoom::recorder
