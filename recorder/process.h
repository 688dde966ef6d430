// What the trace says about the recorded process.
#pragma once

#include <string>

#include "trace_format/note.h"

namespace whyoom::recorder {

// <host>.rank<R>.<pid>
std::string trace_stem();

// Writes the Process fields that do not depend on the session.
void describe_process(Fields& process);

}  // namespace whyoom::recorder
