#include "recorder/devices/query_thread.h"

#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>

#include "recorder/session/signals.h"
#include "recorder/session/uncancellable.h"

namespace whyoom::recorder {
namespace {

class QueryThread {
 public:
  QueryThread() {
    start_background_thread("whyoom-queries", [this] { serve(); });
  }

  bool run(std::function<void()> work) {
    std::unique_lock lock(mutex_);
    if (Clock::now() < resting_until_) return false;
    const std::future<void> done = tasks_.emplace_back(std::move(work)).get_future();
    lock.unlock();
    added_.notify_one();
    if (done.wait_for(kPatience) == std::future_status::ready) return true;
    lock.lock();
    if (Clock::now() >= resting_until_) resting_until_ = Clock::now() + std::exchange(next_rest_, 2 * next_rest_);
    return false;
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kPatience{500};

  [[noreturn]] void serve() {
    for (;;) {
      std::unique_lock lock(mutex_);
      added_.wait(lock, [&] { return !tasks_.empty(); });
      std::packaged_task<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task();
    }
  }

  std::mutex mutex_;
  std::condition_variable added_;
  std::deque<std::packaged_task<void()>> tasks_;
  Clock::time_point resting_until_;
  std::chrono::seconds next_rest_{2};
};

constinit std::atomic<QueryThread*> query_thread{nullptr};

}  // namespace

void start_query_thread() { query_thread = new QueryThread; }

bool run_on_query_thread(std::function<void()> work) {
  const Uncancellable uncancellable;
  QueryThread* thread = query_thread;
  return thread != nullptr && thread->run(std::move(work));
}

}  // namespace whyoom::recorder
