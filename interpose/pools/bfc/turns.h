// Lets one thread at a time into an allocator, so that events are recorded in its own order. A plain lock would not do:
// a request that does not fit sleeps inside BFC, for up to ten seconds, until another thread frees something.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>

namespace whyoom::interpose::bfc {

class Turns {
 public:
  // Excludes the other threads for as long as it lives, except for requests that sleep in the allocator.
  class Turn {
   public:
    explicit Turn(Turns& turns);
    ~Turn();
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;

    // Others are let in if `allocate` falls asleep.
    template <class Allocate>
    void* run_request(const Allocate& allocate) {
      begin_request();
      void* result = allocate();
      lock_.lock();
      return result;
    }

    // Whether another thread's request is in the allocator, and may be served at any moment.
    bool shared() const { return turns_.requests_ != nullptr && (turns_.requests_ != this || next_ != nullptr); }

    // Gives those requests a moment to record what they were served.
    template <class Done>
    void wait_for_others(const Done& done) {
      turns_.changed_.wait_for(lock_, std::chrono::seconds(1), [&] { return !shared() || done(); });
    }

   private:
    friend Turns;
    void begin_request();
    bool is_asleep() const;
    bool keeps_others_out() const;

    Turns& turns_;
    std::unique_lock<std::mutex> lock_;
    // The rest describes a request.
    Turn* next_ = nullptr;
    const bool* in_driver_call_ = nullptr;
    uint32_t thread_ = 0;
    int64_t began_ms_ = 0;
    bool seen_asleep_ = false;
  };

 private:
  bool closed() const;
  void wait_until_open(std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  std::condition_variable changed_;
  Turn* requests_ = nullptr;
  std::atomic<bool> busy_ = false;  // only a hint, for spinning
};

}  // namespace whyoom::interpose::bfc
