#pragma once

#include <string_view>

namespace whyoom::interpose {

// Whether a profiler that calls this CUPTI function needs the subscriber slot.
bool needs_profiler_slot(std::string_view name);

}  // namespace whyoom::interpose
