#include "importers/snapshot/origins.h"

#include <re2/re2.h>

#include <algorithm>
#include <ranges>

namespace whyoom::importers::snapshot {
namespace {

constexpr size_t kMostFrames = 4096;
constexpr size_t kMostNameBytes = 4096;

bool is_native(std::string_view file, uint64_t line) {
  constexpr std::string_view kSuffixes[] = {".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".S"};
  if (file.ends_with(".py")) return false;
  return line == 0 || file.empty() || file == "??" ||
         std::ranges::any_of(kSuffixes, [&](std::string_view suffix) { return file.ends_with(suffix); });
}

// The frames that took the stack.
bool is_capture(const NamedFrame& frame) {
  return frame.native &&
         (frame.function.starts_with("torch::unwind::") || frame.function.starts_with("torch::CapturedTraceback::") ||
          frame.function.find("gather_with_cpp") != std::string::npos);
}

bool has_python(const std::vector<NamedFrame>& frames) { return !std::ranges::all_of(frames, &NamedFrame::native); }

trace::Label placeholder(const char* text) {
  trace::Label label;
  label.set_placeholder(text);
  return label;
}

}  // namespace

std::vector<NamedFrame> Origins::frames_of(const Origin& origin) const {
  const pickle::Store& store = contents_.store;
  const auto text = [&](Value value) { return store.text(value).substr(0, kMostNameBytes); };
  std::vector<NamedFrame> frames;
  for (const Value frame : store.list(origin.frames)) {
    const std::string_view file = text(store.find(frame, "filename"));
    const uint64_t line = store.find(frame, "line").count();
    frames.push_back({std::string(text(store.find(frame, "name"))), std::string(file == "??" ? "" : file),
                      static_cast<uint32_t>(line), is_native(file, line)});
    if (frames.size() == 1 && is_capture(frames.back())) frames.pop_back();
    if (frames.size() == kMostFrames) break;
  }
  if (has_python(frames)) return frames;

  // Anomaly mode keeps the forward pass's traceback for the backward pass: text, outermost first.
  static const RE2 traceback_line(R"re(File "([^\n]*)", line (\d+), in ([^\n]*))re", RE2::Latin1);
  const std::span<const Value> forward = store.list(origin.forward_frames);
  for (const Value line : std::views::reverse(forward.last(std::min(forward.size(), kMostFrames)))) {
    NamedFrame frame;
    if (RE2::PartialMatch(text(line), traceback_line, &frame.file, &frame.line, &frame.function)) {
      frames.push_back(std::move(frame));
    }
  }
  return frames;
}

uint32_t Origins::site(uint32_t id) {
  std::optional<uint32_t>& site = ids_[id].site;
  if (site) return *site;
  const Origin& origin = contents_.origins[id];
  const std::vector<NamedFrame> frames = frames_of(origin);
  static const RE2 in_framework(R"((.*/torch)/(?:nn/modules|optim|autograd|cuda)/\w+\.py)", RE2::Latin1);
  for (const NamedFrame& frame : frames) {
    if (framework_directory_.empty() && !frame.native) RE2::FullMatch(frame.file, in_framework, &framework_directory_);
  }
  saw_python_frames_ |= has_python(frames);
  trace::Label label = has_python(frames) ? trace::Label() : placeholder("no Python stack");
  if (const std::string_view compiled = contents_.store.text(origin.compile_context); compiled != "N/A") {
    label.set_function(std::string(compiled.substr(0, kMostNameBytes)));
  }
  return *(site = builder_.site(frames, label));
}

uint32_t Origins::lane(uint32_t id) {
  std::optional<uint32_t>& lane = ids_[id].lane;
  if (lane) return *lane;
  const Origin& origin = contents_.origins[id];
  const std::span<const Value> pool = contents_.store.list(origin.pool);
  return *(lane = pool.size() == 2 ? builder_.lane(origin.stream.count(), pool[0].count(), pool[1].count())
                                   : builder_.lane(origin.stream.count()));
}

uint32_t Origins::forgotten_site() { return builder_.site({}, placeholder("before the history")); }

}  // namespace whyoom::importers::snapshot
