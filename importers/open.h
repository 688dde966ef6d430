#pragma once

#include <functional>
#include <vector>

#include "trace_format/reader.h"

namespace whyoom::importers {

// Opens one process's trace. It is called once, on any thread, so that a thousand ranks are not all open together.
using TraceOpener = std::function<std::unique_ptr<TraceFile>()>;

// Tells files apart by content, and joins those that describe one process. Throws InputError.
std::vector<TraceOpener> open_inputs(const std::vector<std::filesystem::path>& files);

}  // namespace whyoom::importers
