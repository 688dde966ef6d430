// What `whyoom doctor` looks at. It imports no framework and makes no CUDA context.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cli/environment.h"

namespace whyoom::cli {

struct Finding {
  enum class Status { kWorks, kLimited, kFails };

  std::string subject;
  Status status;
  std::string detail;
  std::string remedy = {};  // whenever it does not simply work
};

using Findings = std::vector<Finding>;

struct PythonEnvironment {
  Findings findings;
  std::vector<std::filesystem::path> folders;  // sys.path
};

// An empty `python` means the one on PATH, if any. Throws InputError if a named one does not run.
PythonEnvironment check_python(const std::string& python);
Findings check_machine(const std::filesystem::path& output, const std::vector<std::filesystem::path>& python_folders);

}  // namespace whyoom::cli
