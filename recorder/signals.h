// What the recorder does without raising a signal in the job, or taking one from it.
#pragma once

#include <functional>

namespace whyoom::recorder {

// The one line that a job ever gets on standard error.
void print_stop_line(const char* reason);

// A detached thread that receives none of the job's signals.
void start_background_thread(const char* name, std::function<void()> work);

}  // namespace whyoom::recorder
