#pragma once

#include <functional>
#include <vector>

#include "trace_format/reader.h"

namespace whyoom::importers {

// Opens one process's trace. It is called when needed, on any thread, so that a thousand ranks are not all open
// together. Where there are several, it may be called again.
using TraceOpener = std::function<std::unique_ptr<TraceFile>()>;

// Tells files apart by content, and joins those that describe one process. Throws InputError.
std::vector<TraceOpener> open_inputs(const std::vector<std::filesystem::path>& files);

}  // namespace whyoom::importers
