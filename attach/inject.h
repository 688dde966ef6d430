#pragma once

#include <chrono>

#include "attach/process.h"

namespace whyoom::attach {

// Makes a running job load `library` on a new thread, and waits until that has made its control page.
// Returns for how long one waiting thread of the job was held. Throws InputError, with a remedy where there is one.
std::chrono::microseconds load_library(const Process& job, const std::filesystem::path& library);

}  // namespace whyoom::attach
