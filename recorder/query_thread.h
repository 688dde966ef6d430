// CUPTI does not support driver calls inside its callbacks: they may hang. A thread of whyoom's makes them instead.
#pragma once

#include <functional>

namespace whyoom::recorder {

// Returns whether `work` finished in time. If not, the driver may be waiting for the caller's callback to return, so
// calls fail at once for a while, and for longer each time that it happens.
bool run_on_query_thread(std::function<void()> work);

}  // namespace whyoom::recorder
