#pragma once

#include <deque>
#include <optional>

#include "importers/trace_builder.h"

namespace whyoom::importers::logs {

struct LoggedFrame {
  NamedFrame frame;
  std::string source;
};

struct Traceback {
  std::deque<LoggedFrame> frames;  // outermost first
  bool defines_op = false;         // it is where a TensorFlow op was defined, not where it ran

  // Which of two is the better guide to the user's own line.
  int worth() const;
  // Whose installed code the innermost frames are in.
  std::string framework() const;
};

// The part of `file` that names the folder where `framework` is installed, or nothing.
std::string_view framework_folder(std::string_view file, std::string_view framework);

// A frame that a line names, in the style of Python, IPython or rich, and the text on both sides of it.
struct FrameInLine {
  NamedFrame frame;
  std::string_view before;
  std::string_view after;
};

std::optional<FrameInLine> find_frame(std::string_view line);
// The line that IPython or rich points at, among several.
std::optional<std::pair<uint32_t, std::string_view>> find_marked_source(std::string_view line);
bool looks_like_exception(std::string_view line);

}  // namespace whyoom::importers::logs
