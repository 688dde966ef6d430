#pragma once

#include "importers/logs/failure.h"
#include "importers/logs/passages.h"

namespace whyoom::importers::logs {

// The processes that wrote about memory, and the other ranks seen near them. Throws InputError.
std::vector<ProcessLog> read_processes(const std::filesystem::path& path, const ReadBytes& read);

}  // namespace whyoom::importers::logs
