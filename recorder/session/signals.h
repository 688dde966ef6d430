// What the recorder does without raising a signal in the job, or taking one from it.
#pragma once

#include <functional>

namespace whyoom::recorder {

// Call before the job's own code runs.
void remember_standard_error();
// The one line that a job ever gets. It is dropped if descriptor 2 has become another file, which may hold data.
// It allocates nothing, since the trouble may be a lack of memory.
void print_line(const char* trouble, const char* outcome);

// A detached thread that receives none of the job's signals.
void start_background_thread(const char* name, std::function<void()> work);

}  // namespace whyoom::recorder
