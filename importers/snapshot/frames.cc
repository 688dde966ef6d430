#include "importers/snapshot/frames.h"

#include <re2/re2.h>

#include <algorithm>

namespace whyoom::importers::snapshot {
namespace {

constexpr size_t kMostFrames = 4096;

// Newer versions give a native frame its binary as the file, and its offset as the line.
bool is_binary(std::string_view file) {
  const std::string_view name = file.substr(file.rfind('/') + 1);
  return name.ends_with(".so") || name.find(".so.") != std::string_view::npos ||
         (name.starts_with("python") && name.find_first_not_of("0123456789.t", 6) == std::string_view::npos);
}

bool is_native_source(std::string_view file) {
  constexpr std::string_view kSuffixes[] = {".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".tcc", ".S"};
  return std::ranges::any_of(kSuffixes, [&](std::string_view suffix) { return file.ends_with(suffix); });
}

NamedFrame classify(std::string_view function, std::string_view file, uint32_t line) {
  if (file.ends_with(".py")) return {std::string(function), std::string(file), line, false};
  const bool native_name = function == "??" || function.find("::") != std::string_view::npos;
  if (function == "??") function = {};
  if (file == "??") file = {};
  const bool has_source = is_native_source(file);
  const bool native = has_source || native_name || line == 0 || file.empty() || is_binary(file);
  return {std::string(function), std::string(file), native && !has_source ? 0 : line, native};
}

// Frames that took the stack, ran Python code, or have no name.
bool says_nothing(const NamedFrame& frame) {
  constexpr std::string_view kPrefixes[] = {
      "torch::unwind::", "torch::CapturedTraceback::", "torch::cuda::(anonymous namespace)::gather", "Py", "_Py"};
  return frame.native && (frame.function.empty() || std::ranges::any_of(kPrefixes, [&](std::string_view prefix) {
                            return frame.function.starts_with(prefix);
                          }));
}

}  // namespace

bool has_python(const std::vector<NamedFrame>& frames) { return !std::ranges::all_of(frames, &NamedFrame::native); }

std::vector<NamedFrame> read_frames(const pickle::Store& store, const Origin& origin) {
  const auto text = [&](Value value) { return store.text(value).substr(0, kMostNameBytes); };
  const std::span<const Value> listed = store.list(origin.frames);
  std::vector<NamedFrame> frames;
  for (const Value dict : listed.first(std::min(listed.size(), kMostFrames))) {
    NamedFrame frame =
        classify(text(store.find(dict, "name")), text(store.find(dict, "filename")), store.find(dict, "line").count());
    if (!says_nothing(frame)) frames.push_back(std::move(frame));
  }
  if (has_python(frames)) return frames;

  // Anomaly mode keeps the forward pass's traceback for the backward pass: text, outermost first.
  static const RE2 traceback_line(R"re(File "([^\n]*)", line (\d+), in ([^\n]*))re", RE2::Latin1);
  const std::span<const Value> forward = store.list(origin.forward_frames);
  for (size_t index = forward.size(); index-- > forward.size() - std::min(forward.size(), kMostFrames);) {
    NamedFrame frame;
    if (RE2::PartialMatch(text(forward[index]), traceback_line, &frame.file, &frame.line, &frame.function)) {
      frames.push_back(std::move(frame));
    }
  }
  return frames;
}

}  // namespace whyoom::importers::snapshot
