// What is said when a recording is over.
#pragma once

#include <filesystem>

#include "analyzer/report.h"

namespace whyoom::cli {

// "whyoom report INPUT...", as a shell takes it.
std::string report_command(const std::vector<std::filesystem::path>& inputs);

// To standard error. `inputs` give the same report again.
void print_verdict(const Report& report, const std::vector<std::filesystem::path>& inputs);

}  // namespace whyoom::cli
