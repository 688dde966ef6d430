#include "viewer/text/report.h"

#include <algorithm>

#include "analyzer/report.h"
#include "viewer/text/devices.h"
#include "viewer/text/diagnosis.h"
#include "viewer/text/fault.h"
#include "viewer/text/holders.h"
#include "viewer/text/ranks.h"
#include "viewer/text/refusals.h"
#include "viewer/text/stated.h"
#include "viewer/wording/wording.h"

namespace whyoom {
namespace {

constexpr size_t kHoldersShown = 5;
constexpr size_t kPeakHoldersShown = 3;

std::string which_process(const Report& report) {
  if (report.processes.size() < 2) return "";
  const ProcessSummary& process = report.process;
  return process.pid != 0 ? fmt::format(" in rank {}, pid {},", process.rank, process.pid)
                          : fmt::format(" in rank {}", process.rank);
}

std::string peak_headline(const Report& report) {
  const MemoryState* device = report.find_device(report.device);
  const bool healthy = report.verdict.cause == Cause::kNone;
  if (report.coverage.one_moment) return healthy ? "No memory failure." : "No failed request is shown.";
  if (device == nullptr) return "The trace holds no allocation.";
  const char* outcome = !healthy                      ? ""
                        : report.recovered_count != 0 ? "Ran out of memory, and recovered. "
                                                      : "No memory failure. ";
  return fmt::format("{}Use of {}{} peaked at {}{}{}.", outcome,
                     report.device == kHost ? "pinned host memory" : describe_place(report, report.device),
                     which_process(report), report.coverage.starts_late ? "no less than " : "",
                     format_bytes(device->process_peak.requested),
                     device->total_bytes != 0 ? " of " + format_bytes(device->total_bytes) : "");
}

std::string when_it_failed(const Report& report) {
  if (report.diagnosis && report.diagnosis->failed_step)
    return fmt::format(" in step {}", *report.diagnosis->failed_step);
  return report.coverage.one_moment ? "" : " after " + format_duration(report.failure->time);
}

std::string failure_headline(const Report& report) {
  const RefusedRequest& failure = *report.failure;
  const MemoryState* device = report.find_device(failure.device);
  const auto free = device != nullptr && (report.moment == MomentKind::kFailure || report.recovered)
                        ? device->ledger.bytes(RowKind::kFree)
                        : std::nullopt;
  return fmt::format("{} on {}{}{}: {} {}{}.{}", report.verdict.out_of_memory ? "Out of memory" : "A request failed",
                     describe_place(report, failure.device), which_process(report), when_it_failed(report),
                     describe_size(failure), failure.requested ? "requested" : "was refused",
                     free ? ", " + format_signed_bytes(*free) + " free" : "",
                     report.recovered                ? " The job recovered."
                     : report.caught.value_or(false) ? " The process went on afterwards."
                                                     : "");
}

void print_answer(Page& page, const Report& report) {
  const Verdict& verdict = report.verdict;
  print_fault(page, report);
  if (report.fault && !report.failure) return;
  page.gap();
  if (report.failure) {
    page.prose({failure_headline(report), Ink::kAlarm});
    page.gap();
    page.prose({fmt::format("Cause: {}. {}", cause_title(report), say(verdict.summary)), Ink::kBold});
  } else {
    page.prose({peak_headline(report), Ink::kBold});
    page.prose({say(verdict.summary)});
  }
  if (verdict.line) page.source(*verdict.line);
  for (const std::string& evidence : say(verdict.evidence)) page.prose({evidence});
}

void print_advice(Page& page, const Verdict& verdict, const std::string& next = {}) {
  if (!next.empty() || !verdict.fixes.empty() || !verdict.wont_help.empty()) page.gap();
  for (const std::string& fix : say(verdict.fixes)) page.prose({fix}, {"Fix         ", Ink::kGood});
  for (const std::string& useless : say(verdict.wont_help)) page.prose({useless}, {"Won't help  ", Ink::kBold});
  if (!next.empty()) page.prose({next}, {"Next        ", Ink::kBold});
}

std::string describe_moment(const Report& report) {
  if (report.coverage.one_moment && report.moment != MomentKind::kFailure) return "as the input shows it";
  switch (report.moment) {
    case MomentKind::kFailure:
      return "at the failure";
    case MomentKind::kRefusal:
      return "at the largest survived refusal";
    case MomentKind::kTime:
      return "after " + format_duration(report.moment_time);
    default:
      return fmt::format("at the {}, after {}", name_of(report.moment), format_duration(report.moment_time));
  }
}

// Where host and GPU share their memory, one ledger covers both.
const MemoryState* device_with_ledger(const Report& report) {
  const auto shared = std::ranges::find(report.devices, true, &MemoryState::integrated);
  return report.device == kHost && shared != report.devices.end() ? &*shared : report.find_device(report.device);
}

void print_peak(Page& page, const Report& report, const MemoryState& device) {
  const Figures& figures = device.main();
  if (figures.peak.requested == 0 || report.coverage.one_moment) return;
  std::string title =
      fmt::format("Peak: {} requested after {}; at most {} reserved", format_bytes(figures.peak.requested),
                  format_duration(figures.peak_time), format_bytes(figures.peak.reserved));
  if (const uint64_t all = device.process_peak.requested; all - figures.peak.requested > all / 50)
    title += fmt::format("; {} with the blocks outside the pool", format_bytes(all));
  const bool same_picture = figures.peak.requested - figures.current.requested <= figures.peak.requested / 50;
  if (same_picture || report.peak_holders.empty()) return page.heading(title);
  print_holders(page, title, report.peak_holders, kPeakHoldersShown);
}

void print_footer(Page& page, const Report& report) {
  page.gap();
  for (const auto& [name, value] : report.settings)
    page.prose({fmt::format("{} = {}", name, value)}, {"Setting: ", Ink::kDim});
  for (const std::string& note : say(report.notes)) page.prose({note}, {"Note: ", Ink::kDim});
  page.prose({report.process.trace}, {"Trace: ", Ink::kDim});
}

}  // namespace

std::string cause_title(const Report& report) {
  const Verdict& verdict = report.verdict;
  if (verdict.title) return say(verdict.title);
  std::string cause = verdict.cause == Cause::kOutsideAllocator ? "outside the allocator" : name_of(verdict.cause);
  std::ranges::replace(cause, '_', ' ');
  return cause;
}

std::string headline(const Report& report) { return report.failure ? failure_headline(report) : peak_headline(report); }

std::string render_verdict(const Report& report, const TextStyle& style) {
  Page page(style);
  print_answer(page, report);
  print_advice(page, report.verdict);
  print_ranks(page, report);
  return std::move(page).finish();
}

std::string render_text(const Report& report, const TextStyle& style, const std::string& next) {
  Page page(style);
  print_answer(page, report);
  if (report.fault && report.events == 0 && !report.failure) {
    print_footer(page, report);
    return std::move(page).finish();
  }
  if (const MemoryState* device = device_with_ledger(report)) print_ledger(page, *device, describe_moment(report));
  print_advice(page, report.verdict, next);
  print_ranks(page, report);
  print_devices(page, report);
  print_holders(page, "Held by", report.holders, kHoldersShown);
  print_shapes(page, report);
  print_diagnosis(page, report);
  const MemoryState* device = report.find_device(report.device);
  if (device != nullptr && device->fragmentation) print_holes(page, *device->fragmentation);
  print_stated(page, report);
  if (report.failure) print_failed_request(page, *report.failure);
  print_survived(page, report, false);
  print_survived(page, report, true);
  if (device != nullptr) print_peak(page, report, *device);
  print_processes(page, report);
  print_footer(page, report);
  return std::move(page).finish();
}

}  // namespace whyoom
