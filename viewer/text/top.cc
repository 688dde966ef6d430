#include "viewer/text/top.h"

#include <fmt/format.h>

#include "viewer/text/devices.h"
#include "viewer/text/holders.h"
#include "viewer/wording/wording.h"

namespace whyoom {
namespace {

constexpr size_t kLiveHoldersShown = 5;

std::string name_device(int ordinal) { return ordinal == kHost ? "pinned" : fmt::format("GPU {}", ordinal); }

std::string describe_state(const ProcessNow& now) {
  if (now.process.signal) return fmt::format("ended by signal {}", *now.process.signal);
  if (now.process.exit_status) return fmt::format("exited with status {}", *now.process.exit_status);
  return now.ended ? "no longer recorded" : "running";
}

std::string time_left(const Growth& growth) { return format_duration(*growth.steps_left * growth.step_us); }

void print_table(Page& page, const TopView& view) {
  static constexpr char kRow[] = "{:>4} {:>8}  {:<7} {:>9} {:>9} {:>9} {:>9} {:>10} {:>9}  {}";
  page.gap();
  page.row({{fmt::format(kRow, "rank", "pid", "memory", "live", "reserved", "peak", "free", "a step", "full in", ""),
             Ink::kDim}});
  for (const ProcessNow* process : view.processes) {
    const ProcessNow& now = *process;
    for (const DeviceNow& device : now.devices) {
      const Figures& figures = device.figures.main();
      const std::optional<int64_t> free = device.figures.ledger.bytes(RowKind::kFree);
      const std::optional<Growth>& growth = device.growth;
      const bool refused = now.unanswered && now.unanswered->device == device.figures.device;
      page.row({{fmt::format(kRow, now.process.rank, now.process.pid, name_device(device.figures.device),
                             format_bytes(figures.current.requested), format_bytes(figures.current.reserved),
                             format_bytes(figures.peak.requested), free ? format_signed_bytes(*free) : "?",
                             growth ? "+" + format_bytes(growth->bytes_per_step) : "-",
                             growth && growth->steps_left && !now.ended ? time_left(*growth) : "-",
                             refused     ? "refused"
                             : now.ended ? "ended"
                                         : ""),
                 refused                  ? Ink::kAlarm
                 : &device == view.device ? Ink::kBold
                                          : Ink::kPlain}});
    }
  }
}

void print_growth(Page& page, const std::optional<Growth>& growth, bool ended) {
  if (!growth) return page.prose({"No steady growth from step to step."});
  std::string text = fmt::format("Growing by {} a step, and a step takes {}.", format_bytes(growth->bytes_per_step),
                                 format_duration(growth->step_us));
  if (growth->steps_left && !ended) {
    text += fmt::format(" At this rate it runs out in {} ({}).", time_left(*growth),
                        format_count(*growth->steps_left + 1, "step"));
  }
  page.prose({text, Ink::kAlarm});
}

void print_trouble(Page& page, const ProcessNow& now) {
  if (const std::optional<RefusalAt>& refused = now.unanswered) {
    const trace::Refusal& refusal = refused->refusal;
    page.prose({fmt::format("A request{} was refused after {}, and the job has not recovered. More: whyoom report",
                            refusal.has_requested() ? " for " + format_bytes(refusal.requested()) : "",
                            format_duration(refused->moment.time)),
                Ink::kAlarm});
  }
  if (now.survived_count != 0) page.line("It has survived {}.", format_count(now.survived_count, "refused request"));
  if (now.lost_events != 0) {
    page.prose(
        {fmt::format("The trace lacks {}, so the true peak may be higher.", format_count(now.lost_events, "event"))});
  }
}

}  // namespace

std::string render_top(const TopView& view, const TextStyle& style) {
  Page page(style);
  if (view.process == nullptr) {
    page.line("No allocation has been recorded yet.");
    return std::move(page).finish();
  }
  const ProcessNow& now = *view.process;
  const MemoryState& device = view.device->figures;
  page.row({{fmt::format("Rank {}, pid {}, {}: ", now.process.rank, now.process.pid, describe_state(now)), Ink::kBold},
            {fmt::format("{}", fmt::join(now.process.command, " ")), Ink::kDim}});
  page.line("{}: {} live, {} reserved, {} at the peak.", name_device(device.device),
            format_bytes(device.main().current.requested), format_bytes(device.main().current.reserved),
            format_bytes(device.main().peak.requested));
  print_growth(page, view.device->growth, now.ended);
  print_trouble(page, now);
  print_ledger(page, device, "after " + format_duration(now.time));
  print_holders(page, "Held by", view.holders, kLiveHoldersShown);
  if (view.processes.size() > 1 || now.devices.size() > 1) print_table(page, view);
  return std::move(page).finish();
}

}  // namespace whyoom
