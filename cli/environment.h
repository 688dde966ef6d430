#pragma once

#include <cstdlib>
#include <string>

namespace whyoom::cli {

// Empty if it is not set.
inline std::string environment(const char* name) {
  const char* value = getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace whyoom::cli
