// What the trace says about the recorded process.
#pragma once

#include <string>
#include <vector>

#include "trace_format/note.h"

namespace whyoom::recorder {

// <host>.rank<R>.<pid>
std::string trace_stem();

// Writes the Process fields that do not depend on the session.
void describe_process(Fields& process);

// Hides the values of options named like a token, key or password, and passwords in URLs.
std::vector<std::string> mask_secrets(std::vector<std::string> command);

}  // namespace whyoom::recorder
