// What the trace says about the recorded process.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "trace_format/note.h"

namespace whyoom::recorder {

// Whether this environment variable is set to anything but 0.
bool is_switched_on(const char* variable);

// How long ago the process was started, rounded down.
uint64_t process_age_us();

// This process's ancestors, and all that descend from the command that was started under whyoom.
std::vector<uint32_t> related_among(std::span<const uint32_t> pids);

// <host>.rank<R>.<pid>
std::string trace_stem();

// Writes the Process fields that do not depend on the session.
void describe_process(Fields& process);

}  // namespace whyoom::recorder
