#include "viewer/html/tables.h"

#include <fmt/ranges.h>

#include "analyzer/symbols/packages.h"
#include "viewer/text/holders.h"

namespace whyoom {
namespace {

constexpr size_t kLongestName = 400;  // C++ templates run to pages
constexpr size_t kCallersListed = 12;
constexpr std::string_view kInstalled = "-packages/";

// "torch" for Python in site-packages/torch, else the library's or the file's name.
std::string package_of(const Frame& frame) {
  if (!frame.is_python()) {
    const Library* library = find_library(frame.module);
    return library != nullptr && !library->name.empty() ? std::string(library->name) : base_name(frame.module);
  }
  const size_t found = frame.file.rfind(kInstalled);
  if (found == std::string::npos) return base_name(frame.file);
  const size_t start = found + kInstalled.size();
  return frame.file.substr(start, frame.file.find('/', start) - start);
}

// A package's extension modules and a program's entry point are nobody's own code.
const char* kind_of(const Frame& frame) {
  if (frame.is_python()) return frame.users ? "user" : "python";
  const bool installed = frame.module.find(kInstalled) != std::string::npos;
  return frame.users && !installed && frame.function != "_start" ? "user" : "native";
}

}  // namespace

size_t Tables::text(const std::string& text) {
  return texts_.add(text, [&] { return text; });
}

// Calls from one native function are one frame, unless they have lines.
size_t Tables::frame(const Frame& frame) {
  const std::string key = fmt::format("{}\n{}\n{}\n{}\n{}", frame.function, frame.file, frame.line, frame.module,
                                      frame.function.empty() ? frame.offset : 0);
  const size_t index = frames_.add(key, [&]() -> Json {
    const bool placed = frame.line != 0 || frame.function.empty();
    return {{"function", frame.function.substr(0, kLongestName)},
            {"place", placed ? location_of(frame) : ""},
            {"file", frame.file.empty() ? frame.module : frame.file},
            {"package", package_of(frame)},
            {"kind", kind_of(frame)}};
  });
  if (!frame.source.empty()) frames_.rows[index]["source"] = frame.source;
  return index;
}

size_t Tables::holder(const Attribution& where) {
  std::vector<size_t> frames;
  const std::vector<Frame> lines = own_lines(where);
  for (const Frame& line : first(lines, kCallersListed)) frames.push_back(frame(line));
  const std::string name = name_of(where);
  return holders_.add(fmt::format("{}\n{}", name, frames),
                      [&]() -> Json { return {{"name", name}, {"frames", frames}}; });
}

size_t Tables::child(size_t parent, size_t frame) {
  const auto [entry, is_new] = children_.try_emplace({parent, frame}, parents_.size());
  if (is_new) {
    parents_.push_back(parent);
    node_frames_.push_back(frame);
  }
  return entry->second;
}

size_t Tables::stack(const Attribution& where) {
  size_t node = 0;
  for (auto outer = where.stack.rbegin(); outer != where.stack.rend(); ++outer) node = child(node, frame(*outer));
  const std::string& work = !where.op.empty() ? where.op : where.autograd_node;
  if (work.empty() && node != 0) return node;
  // The op ends the stack, so that it still shows when the framework's frames are folded.
  const std::string name = work.empty() ? name_of(where) : work;
  return child(node, frames_.add(name, [&]() -> Json {
    return {{"function", name.substr(0, kLongestName)}, {"place", ""}, {"file", ""}, {"package", ""}, {"kind", "op"}};
  }));
}

Json Tables::finish() && {
  return {{"texts", std::move(texts_.rows)},
          {"frames", std::move(frames_.rows)},
          {"holders", std::move(holders_.rows)},
          {"parents", parents_},
          {"node_frames", node_frames_}};
}

}  // namespace whyoom
