#include "viewer/text/holders.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "viewer/wording/wording.h"

namespace whyoom {
namespace {

constexpr size_t kPinsShown = 3;
constexpr size_t kShapesShown = 4;
constexpr size_t kWidestName = 48;

std::string caller_of(const Holder& holder) {
  const std::vector<Frame> lines = own_lines(holder.where);
  return lines.size() > 1 ? location_of(lines[1]) : "";
}

std::string describe_blocks(const Holder& holder, bool with_caller) {
  const Attribution& where = holder.where;
  const BlockGroup& group = holder.groups.front();
  const std::string work =
      describe_work(group.shape, where.op_is_named ? "" : group.op, group.autograd_node, group.library);
  std::string text = format_count(holder.count, holder.managed ? "managed block" : "block");
  if (!work.empty()) {
    text += holder.groups.size() == 1 ? " " + work
                                      : fmt::format("; {} is {} x {}", format_bytes(group.bytes), group.count, work);
  }
  if (!where.function.empty()) text += "; in " + where.function;
  if (!where.annotation.empty()) text += "; in " + where.annotation;
  if (!group.module_path.empty()) text += "; in module " + group.module_path;
  if (const std::string caller = caller_of(holder); with_caller && !caller.empty()) {
    text += fmt::format("; {}via {}", holder.path_bytes == holder.bytes ? "" : format_bytes(holder.path_bytes) + " ",
                        caller);
  }
  return text;
}

}  // namespace

std::string describe_work(const std::optional<Shape>& shape, const std::string& op, const std::string& node,
                          const std::string& library) {
  std::vector<std::string> parts;
  if (shape) parts.push_back(name_of(*shape));
  if (!library.empty() || !op.empty()) parts.push_back("from " + (library.empty() ? op : library));
  if (!node.empty()) parts.push_back("in " + node);
  return fmt::format("{}", fmt::join(parts, " "));
}

std::vector<Frame> own_lines(const Attribution& where) {
  std::vector<Frame> lines;
  for (const Frame& frame : where.frames) {
    if (lines.empty() || (frame.users && frame.line != 0)) lines.push_back(frame);
  }
  return lines;
}

void print_holders(Page& page, const std::string& title, const std::vector<Holder>& holders, size_t most) {
  if (holders.empty()) return;
  page.heading(title);
  const std::span<const Holder> shown = first(holders, most);
  const bool one_caller = holders.size() > 1 && std::ranges::all_of(shown, [&](const Holder& holder) {
                            return caller_of(holder) == caller_of(holders[0]);
                          });
  size_t width = 0;
  for (const Holder& holder : shown) width = std::clamp(name_of(holder.where).size(), width, kWidestName);
  for (const Holder& holder : shown) {
    const Attribution& where = holder.where;
    // Every op of a graph has the same line.
    const bool repeated = &holder != shown.data() && location_of(where) == location_of((&holder - 1)->where);
    page.row({{fmt::format("  {:>9}  {:<{}}  ", format_bytes(holder.bytes), name_of(where), width)},
              {where.frames.empty() || repeated ? "" : where.frames.front().source, Ink::kAccent}});
    page.row({{fmt::format("  {:>9}  {}", "", describe_blocks(holder, !one_caller)), Ink::kDim}});
  }
  uint64_t rest = 0;
  for (size_t index = most; index < holders.size(); ++index) rest += holders[index].bytes;
  if (holders.size() <= most) return;
  page.line("  {:>9}  {}", format_bytes(rest),
            format_count(holders.size() - most, holders[0].where.op_is_named ? "other op" : "other line"));
}

void print_shapes(Page& page, const Report& report) {
  // Worth the room only where one shape is spread over several holders.
  uint64_t largest_group = 0;
  for (const Holder& holder : report.holders) largest_group = std::max(largest_group, holder.groups.front().bytes);
  if (report.shapes.empty() || report.shapes.front().bytes <= largest_group) return;
  page.heading("By shape");
  for (const BlockGroup& group : first(report.shapes, kShapesShown)) {
    page.line("  {:>9}  {} x {}{}", format_bytes(group.bytes), group.count,
              describe_work(group.shape, group.op, "", ""),
              group.count > 1 ? ", " + format_bytes(group.bytes / group.count) + " each" : "");
  }
}

void print_holes(Page& page, const Fragmentation& map) {
  if (map.hole_count == 0) return;
  page.heading(fmt::format("Holes: {} in {} across {}; the largest is {}", format_bytes(map.hole_bytes),
                           format_count(map.hole_count, "hole"), format_count(map.segment_count, "segment"),
                           format_bytes(map.largest_hole)));
  for (const Pin& pin : first(map.pins, kPinsShown)) {
    page.line("  {:>9}  beside {} ({}) of {}", format_bytes(pin.hole_bytes), format_count(pin.count, "block"),
              format_bytes(pin.bytes), pin.frame ? location_of(*pin.frame) : "an unknown line");
  }
}

}  // namespace whyoom
