#pragma once

#include <string_view>

namespace whyoom::interpose {

// Whether a profiler that calls this CUPTI function needs the subscriber slot.
bool needs_profiler_slot(std::string_view name);

// For a library that was loaded late: hooks each copy of CUPTI that is new. False if a profiler could get past.
bool intercept_profilers();

}  // namespace whyoom::interpose
