#include "viewer/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "analyzer/units.h"
#include "viewer/names.h"
#include "viewer/sections/diagnosis.h"
#include "viewer/sections/fault.h"

namespace whyoom {
namespace {

constexpr size_t kHoldersShown = 5;
constexpr size_t kPeakHoldersShown = 3;
constexpr size_t kPinsShown = 3;
constexpr size_t kCallersShown = 8;
constexpr size_t kProcessesShown = 8;

std::string describe_work(const std::optional<Shape>& shape, const std::string& op, const std::string& node,
                          const std::string& library) {
  std::vector<std::string> parts;
  if (shape) parts.push_back(fmt::format("{} [{}]", shape->dtype, fmt::join(shape->extents, ", ")));
  if (!library.empty() || !op.empty()) parts.push_back("from " + (library.empty() ? op : library));
  if (!node.empty()) parts.push_back("in " + node);
  return fmt::format("{}", fmt::join(parts, " "));
}

// The line itself, and those of its callers that are the user's.
std::vector<Frame> own_lines(const Attribution& where) {
  std::vector<Frame> lines;
  for (const Frame& frame : where.frames) {
    if (lines.empty() || (frame.users && frame.line != 0)) lines.push_back(frame);
  }
  return lines;
}

std::string caller_of(const Holder& holder) {
  const std::vector<Frame> lines = own_lines(holder.where);
  return lines.size() > 1 ? lines[1].location() : "";
}

std::string describe_blocks(const Holder& holder, bool with_caller) {
  const BlockGroup& group = holder.groups.front();
  const std::string work = describe_work(group.shape, group.op, group.autograd_node, group.library);
  std::string text = format_count(holder.count, holder.managed ? "managed block" : "block");
  if (!work.empty()) {
    text += holder.groups.size() == 1 ? " " + work
                                      : fmt::format("; {} is {} x {}", format_bytes(group.bytes), group.count, work);
  }
  if (const std::string caller = caller_of(holder); with_caller && !caller.empty()) {
    text += fmt::format("; {}via {}", holder.path_bytes == holder.bytes ? "" : format_bytes(holder.path_bytes) + " ",
                        caller);
  }
  return text;
}

std::string describe_size(const RefusedRequest& request) {
  return request.requested ? format_bytes(*request.requested) : request.call;
}

std::string describe_place(const DeviceReport* device, int ordinal) {
  if (ordinal == kHost) return "the host";
  return device == nullptr || device->name.empty() ? fmt::format("GPU {}", ordinal)
                                                   : fmt::format("GPU {} ({})", ordinal, device->name);
}

class ReportPage : public Page {
 public:
  ReportPage(const Report& report, const TextStyle& style)
      : Page(style), report_(report), device_(report.find_device(report.device)) {}

  void answer() {
    print_fault(*this, report_);
    headline();
    verdict();
  }

  void details() {
    if (device_ != nullptr) ledger(*device_);
    holders("Held by", report_.holders, kHoldersShown);
    print_diagnosis(*this, report_);
    if (device_ != nullptr && device_->fragmentation) holes(*device_->fragmentation);
    if (report_.failure) request("The failed request", *report_.failure);
    if (report_.largest_survived) {
      request(fmt::format("The largest of {}", format_count(report_.survived_count, "survived refusal")),
              *report_.largest_survived);
    }
    peak();
    other_devices();
    processes();
    footer();
  }

 private:
  void headline() {
    const std::string rank = report_.processes.size() > 1
                                 ? fmt::format(" in rank {}, pid {},", report_.process.rank, report_.process.pid)
                                 : "";
    if (!report_.failure) {
      if (device_ == nullptr) return line("The trace holds no allocation.");
      const uint64_t peak = device_->main().peak.requested;
      const std::string capacity = device_->total_bytes != 0 ? " of " + format_bytes(device_->total_bytes) : "";
      return line("{}Use of {}{} peaked at {}{}.", report_.verdict.cause == Cause::kNone ? "No memory failure. " : "",
                  report_.device == kHost ? "pinned host memory" : describe_place(device_, report_.device), rank,
                  format_bytes(peak), capacity);
    }
    const RefusedRequest& failure = *report_.failure;
    const DeviceReport* device = report_.find_device(failure.device);
    const auto free = device != nullptr && report_.moment == MomentKind::kFailure ? device->ledger.bytes(RowKind::kFree)
                                                                                  : std::nullopt;
    line("{} on {}{} after {}: {} {}{}.", report_.verdict.out_of_memory ? "Out of memory" : "A request failed",
         describe_place(device, failure.device), rank, format_duration(failure.time), describe_size(failure),
         failure.requested ? "requested" : "was refused", free ? ", " + format_signed_bytes(*free) + " free" : "");
  }

  void verdict() {
    const Verdict& verdict = report_.verdict;
    if (!report_.failure) return line("{}", verdict.summary);
    std::string cause = verdict.cause == Cause::kOutsideAllocator ? "outside the allocator" : name_of(verdict.cause);
    std::ranges::replace(cause, '_', ' ');
    gap();
    line("Cause: {}. {}", cause, verdict.summary);
    if (verdict.line) source(*verdict.line);
    for (const std::string& evidence : verdict.evidence) line("{}", evidence);
    for (const std::string& fix : verdict.fixes) line("Fix: {}", fix);
    for (const std::string& useless : verdict.wont_help) line("Won't help: {}", useless);
  }

  std::string moment() const {
    switch (report_.moment) {
      case MomentKind::kFailure:
        return "at the failure";
      case MomentKind::kRefusal:
        return "at the largest survived refusal";
      case MomentKind::kTime:
        return "after " + format_duration(report_.moment_time);
      default:
        return fmt::format("at the {}, after {}", name_of(report_.moment), format_duration(report_.moment_time));
    }
  }

  void ledger(const DeviceReport& device) {
    const bool host = device.device == kHost;
    const uint64_t total = host ? device.driver.current.reserved : device.total_bytes;
    if (total == 0) return;
    gap();
    line("Where the {} of {} went, {}", format_bytes(total),
         host ? "pinned memory" : fmt::format("GPU {}", device.device), moment());
    size_t width = 0;
    for (const LedgerRow& row : device.ledger.rows) width = std::max(width, row.bytes != 0 ? row.name.size() : 0);
    for (const LedgerRow& row : device.ledger.rows) {
      if (row.bytes == 0 && row.kind != RowKind::kFree) continue;
      const std::string figures = fmt::format("  {:<{}}  {:>9}  {:>4}", row.name, width, format_signed_bytes(row.bytes),
                                              row.bytes >= 0 ? format_share(row.bytes, total) : "");
      Page::row({{figures}, bar(row.bytes, total, figures.size())});
    }
    if (!device.ledger.unknown.empty())
      line("  Not measured, and so in unexplained: {}.", fmt::join(device.ledger.unknown, "; "));
    if (device.managed_bytes != 0)
      line("  Managed memory, on the card only where touched: {}.", format_bytes(device.managed_bytes));
    if (device.imported_bytes != 0)
      line("  Imported memory, counted with its owner: {}.", format_bytes(device.imported_bytes));
  }

  void holders(const std::string& title, const std::vector<Holder>& all, size_t most) {
    if (all.empty()) return;
    gap();
    line("{}", title);
    const bool one_caller = all.size() > 1 && std::ranges::all_of(first(all, most), [&](const Holder& holder) {
                              return caller_of(holder) == caller_of(all[0]);
                            });
    size_t width = 0;
    for (const Holder& holder : first(all, most)) width = std::max(width, holder.where.location().size());
    for (const Holder& holder : first(all, most)) {
      const std::string code = holder.where.frames.empty() ? "" : holder.where.frames.front().source;
      line("  {:>9}  {:<{}}  {}", format_bytes(holder.bytes), holder.where.location(), width, code);
      line("  {:>9}  {}", "", describe_blocks(holder, !one_caller));
    }
    uint64_t rest = 0;
    for (size_t index = most; index < all.size(); ++index) rest += all[index].bytes;
    if (all.size() > most) line("  {:>9}  {}", format_bytes(rest), format_count(all.size() - most, "other line"));
  }

  void holes(const Fragmentation& map) {
    if (map.hole_count == 0) return;
    gap();
    line("Holes: {} in {} across {}; the largest is {}", format_bytes(map.hole_bytes),
         format_count(map.hole_count, "hole"), format_count(map.segment_count, "segment"),
         format_bytes(map.largest_hole));
    for (const Pin& pin : first(map.pins, kPinsShown)) {
      line("  {:>9}  beside {} ({}) of {}", format_bytes(pin.hole_bytes), format_count(pin.count, "block"),
           format_bytes(pin.bytes), pin.frame ? pin.frame->location() : "an unknown line");
    }
  }

  void request(const std::string& title, const RefusedRequest& refused) {
    const Attribution& where = refused.where;
    gap();
    line("{}: {} {}", title, describe_size(refused),
         describe_work(refused.shape, where.op, where.autograd_node, refused.by_pool ? "" : where.library));
    if (!refused.by_pool && !refused.error_name.empty()) line("  {} returned {}", refused.call, refused.error_name);
    const std::vector<Frame> lines = own_lines(where);
    for (const Frame& frame : first(lines, kCallersShown)) {
      const std::string function = frame.line != 0 ? " in " + frame.function : "";
      line("  {}{}{}{}", frame.location(), function, frame.source.empty() ? "" : ":  ", frame.source);
    }
    if (lines.size() > kCallersShown) line("  and {}", format_count(lines.size() - kCallersShown, "more caller"));
  }

  void peak() {
    if (device_ == nullptr || device_->main().peak.requested == 0) return;
    const Figures& figures = device_->main();
    const std::string title =
        fmt::format("Peak: {} requested after {}; at most {} reserved", format_bytes(figures.peak.requested),
                    format_duration(figures.peak_time), format_bytes(figures.peak.reserved));
    const bool same_picture = figures.peak.requested - figures.current.requested <= figures.peak.requested / 50;
    if (!same_picture) return holders(title, report_.peak_holders, kPeakHoldersShown);
    gap();
    line("{}", title);
  }

  void other_devices() {
    const bool has_host = report_.host && report_.host->driver.peak.requested != 0;
    if (report_.devices.size() + has_host < 2) return;
    gap();
    line("{:<8}  {:>9}  {:>9}  {:>13}", "Memory", "in use", "peak", "peak reserved");
    const auto row = [&](const std::string& name, const Figures& figures) {
      line("  {:<6}  {:>9}  {:>9}  {:>13}", name, format_bytes(figures.current.requested),
           format_bytes(figures.peak.requested), format_bytes(figures.peak.reserved));
    };
    for (const DeviceReport& device : report_.devices) row(fmt::format("GPU {}", device.device), device.main());
    if (has_host) row("pinned", report_.host->main());
  }

  void processes() {
    if (report_.processes.size() < 2) return;
    gap();
    line("Processes (choose with --rank, or name one trace)");
    for (const ProcessSummary& process : first(report_.processes, kProcessesShown)) {
      line("  rank {:<4} pid {:<8} peak {:>9}  {}  {}", process.rank, process.pid, format_bytes(process.peak_requested),
           process.host, process.failed ? "failed" : "");
    }
    if (report_.processes.size() > kProcessesShown) line("  and {} more", report_.processes.size() - kProcessesShown);
  }

  void footer() {
    gap();
    for (const auto& [name, value] : report_.settings) line("Setting: {} = {}", name, value);
    for (const std::string& note : report_.notes) line("Note: {}", note);
    line("Trace: {}", report_.process.trace);
  }

  const Report& report_;
  const DeviceReport* device_;
};

}  // namespace

std::string render_verdict(const Report& report, const TextStyle& style) {
  ReportPage page(report, style);
  page.answer();
  return std::move(page).finish();
}

std::string render_text(const Report& report, const TextStyle& style) {
  ReportPage page(report, style);
  page.answer();
  page.details();
  return std::move(page).finish();
}

}  // namespace whyoom
