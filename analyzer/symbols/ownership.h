// Whose code a frame is: the user's, a library's, or plumbing on the way to the driver.
#pragma once

#include <string_view>

#include "analyzer/report.h"

namespace whyoom {

struct Library {
  std::string_view prefix;  // of the file's name
  std::string_view name;    // empty for the driver, the runtime and the system, which allocate for others
  bool keeps_pool = false;
};

const Library* find_library(std::string_view module_path);

// "PyTorch" for a trace's "pytorch".
std::string framework_title(const std::string& framework);

// The standard library, or generated code.
bool is_standard_python(std::string_view file);
// The same, or an installed package or its console script.
bool is_installed_python(std::string_view file);

// A function of the CUDA runtime, which may be linked into any module.
bool is_runtime_function(std::string_view function);

// Code that a compiler inlined from a system or CUDA header.
bool is_system_source(std::string_view file);

}  // namespace whyoom
