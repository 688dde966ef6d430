// What the trace says about the recorded process.
#pragma once

#include <string>

#include "trace_format/note.h"

namespace whyoom::recorder {

// Whether this environment variable is set to anything but 0.
bool is_switched_on(const char* variable);

// How long ago the process was started, rounded down.
uint64_t process_age_us();

// <host>.rank<R>.<pid>
std::string trace_stem();

// Writes the Process fields that do not depend on the session.
void describe_process(Fields& process);

}  // namespace whyoom::recorder
