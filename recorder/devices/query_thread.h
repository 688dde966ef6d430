// CUPTI does not support driver calls inside its callbacks: they may hang. A thread of whyoom's makes them instead.
#pragma once

#include <functional>

namespace whyoom::recorder {

// With the session: starting a thread takes a lock of the loader's, which a later callback's caller may be holding.
void start_query_thread();

// Returns whether `work` finished in time. If not, the driver may be waiting for the caller's callback to return, so
// calls fail at once for a while, and for longer each time that it happens.
bool run_on_query_thread(std::function<void()> work);

}  // namespace whyoom::recorder
