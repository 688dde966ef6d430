#pragma once

#include <filesystem>
#include <optional>
#include "trace_format/journal.h"

namespace whyoom {

// Makes the trace of a process that has ended readable on another machine: it takes in the journal, the exit status if
// given, the names of native frames and the user's source lines.
// Returns whether a request was refused.
bool seal_trace(const std::filesystem::path& path, const std::optional<JobExit>& exit);

}  // namespace whyoom
