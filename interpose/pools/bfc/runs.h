// A graph's ops run on threads that have no Python stack. Each run remembers who asked for it.
#pragma once

#include "interpose/pools/bfc/framework.h"
#include "recorder/session/thread.h"

namespace whyoom::interpose::bfc {

// Spans one call of Session.run, of a tf.function or of a jitted function.
class Run {
 public:
  Run(const Framework& framework, std::string_view function);
  ~Run();
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

 private:
  struct RunSlot* slot_ = nullptr;
  struct RunSlot* outer_;
};

// The function and the caller of the run that this thread is working for, where that is certain. `step` is the
// framework's id for it, or 0. `framework` is null if nothing shows that this is one of its threads.
recorder::GraphWork find_run(const Framework* framework, uint64_t step, bool runs_python);

}  // namespace whyoom::interpose::bfc
