#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "trace_format/placeholders.h"

namespace whyoom {

struct Frame {
  std::string function;
  std::string file;
  uint32_t line = 0;
  std::string module;  // empty for Python
  uint64_t offset = 0;
  std::string source;
  bool users = false;  // in the user's own code

  bool is_python() const { return module.empty(); }
};

struct Attribution {
  std::vector<Frame> frames;  // the user's own line, then its callers
  std::vector<Frame> stack;   // native and Python, innermost first
  std::string op;
  bool op_is_named = false;  // by the framework, as a node of its graph
  std::string autograd_node;
  std::string library;
  std::string function;     // the compiled function that was running
  std::string module_path;  // of the model's part
  std::string annotation;   // the job's own name for this work
  std::string placeholder;  // why there is no stack

  std::optional<Frame> line() const { return frames.empty() ? std::nullopt : std::optional(frames.front()); }
  bool is_known() const { return !frames.empty() || !op.empty(); }
};

struct Shape {
  std::string dtype;
  std::vector<int64_t> extents;

  auto operator<=>(const Shape&) const = default;
};

// The last part of a POSIX or Windows path.
// A backslash separates folders only in a Windows path.
inline std::string base_name(std::string_view path) {
  const bool windows = path.starts_with("\\\\") || path.starts_with(".\\") || path.find(":\\") == 1;
  return std::string(path.substr(path.find_last_of(windows ? "/\\" : "/") + 1));
}

}  // namespace whyoom
