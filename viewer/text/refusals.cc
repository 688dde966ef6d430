#include "viewer/text/refusals.h"

#include <algorithm>
#include <ranges>

#include "viewer/text/holders.h"
#include "viewer/wording/wording.h"

namespace whyoom {
namespace {

constexpr size_t kCallersShown = 8;
constexpr size_t kGroupsShown = 4;

std::string work_of(const RefusedRequest& request) {
  const Attribution& where = request.where;
  const std::string work =
      describe_work(request.shape, where.op, where.autograd_node, request.by_pool ? "" : where.library);
  return where.function.empty() ? work : fmt::format("{}{}in {}", work, work.empty() ? "" : " ", where.function);
}

}  // namespace

std::string describe_size(const RefusedRequest& request) {
  return request.requested ? format_bytes(*request.requested) : request.call.empty() ? "a request" : request.call;
}

void print_failed_request(Page& page, const RefusedRequest& request) {
  const std::string work = work_of(request);
  page.heading(fmt::format("The failed request: {}{}{}", describe_size(request), work.empty() ? "" : " ", work));
  if (!request.by_pool && !request.error_name.empty()) page.line("  {} returned {}", request.call, request.error_name);
  const std::vector<Frame> lines = own_lines(request.where);
  for (const Frame& frame : first(lines, kCallersShown)) {
    const std::string function = frame.line != 0 && !frame.function.empty() ? " in " + frame.function : "";
    page.row({{fmt::format("  {}{}{}", location_of(frame), function, frame.source.empty() ? "" : ":  ")},
              {frame.source, Ink::kAccent}});
  }
  if (lines.size() > kCallersShown) page.line("  and {}", format_count(lines.size() - kCallersShown, "more caller"));
}

void print_survived(Page& page, const Report& report, bool recovered) {
  const std::vector groups(std::from_range, std::views::filter(report.survived, [&](const RefusalGroup& group) {
                             return group.recovered == recovered;
                           }));
  if (groups.empty()) return;
  uint64_t others = 0;
  for (const RefusalGroup& group : report.survived) others += group.recovered != recovered ? group.count : 0;
  const bool optional = std::ranges::all_of(groups, [](const RefusalGroup& group) { return group.largest.harmless; });
  page.heading(recovered ? fmt::format("Not {} failure: {}{}", report.failure && !report.recovered ? "the" : "a",
                                       format_count(report.survived_count - others, "survived refusal"),
                                       optional ? " of optional memory, such as a workspace" : "")
                         : "Also refused, with no recovery: " +
                               format_count(report.survived_count - others, "other request"));
  for (const auto& [count, smallest, largest, outcome] : first(groups, kGroupsShown)) {
    const bool one_size = !largest.requested || format_bytes(smallest) == format_bytes(*largest.requested);
    std::string text =
        fmt::format("{:>4} x {}{}", count, one_size ? "" : format_bytes(smallest) + " to ", describe_size(largest));
    if (const std::string work = work_of(largest); !work.empty()) text += " " + work;
    if (!largest.where.frames.empty()) text += " at " + location_of(largest.where);
    if (!largest.by_pool && !largest.error_name.empty())
      text += fmt::format(" ({} returned {})", largest.call, largest.error_name);
    page.line("{}", text);
  }
  if (groups.size() > kGroupsShown) page.line("  and {}", format_count(groups.size() - kGroupsShown, "more place"));
}

}  // namespace whyoom
