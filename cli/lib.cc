#include <iostream>

#include "cli/commands.h"
#include "trace_format/input_error.h"

namespace whyoom::cli {

std::filesystem::path library_path() {
  const std::filesystem::path prefix = std::filesystem::canonical("/proc/self/exe").parent_path().parent_path();
  std::filesystem::path library = prefix / "lib" / "libwhyoom.so";
  if (!std::filesystem::exists(library)) throw InputError(library.string() + " is missing; install whyoom again");
  return library;
}

int lib() {
  std::cout << library_path().string() << '\n';
  return 0;
}

}  // namespace whyoom::cli
