#pragma once

#include "recorder/session/session.h"
#include "recorder/session/thread.h"

namespace whyoom::interpose::pytorch {

// Spans one call of an allocator. The stack is taken here, before the allocator takes its lock.
class Request : public recorder::PoolRequest {
 public:
  // Completes the record of a request that ended in an exception which nothing has explained.
  using DescribeFailure = void (*)(recorder::Refusal& refusal);

  Request(uint64_t wanted, DescribeFailure describe)
      : slot_(recorder::thread_slots.request, this), describe_(describe) {
    bytes = wanted;
    if (wanted != 0 && recorder::begin_recording()) {
      recorder::guarded([&] { caller = recorder::this_thread().capture_caller(); });
    }
  }
  ~Request() {
    if (!served_ && !refusal_recorded) [[unlikely]] {
      record_failure();
    }
  }
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;

  // The allocator's exception is not caught: that would change where an uncaught one leaves the stack.
  template <class Allocate>
  auto serve(const Allocate& allocate) {
    auto result = allocate();
    served_ = true;
    return result;
  }

 private:
  void record_failure();

  recorder::ScopedSlot<recorder::PoolRequest*> slot_;
  DescribeFailure describe_;
  bool served_ = false;
};

}  // namespace whyoom::interpose::pytorch
