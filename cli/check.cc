#include <unistd.h>

#include <algorithm>

#include "analyzer/analyze.h"
#include "cli/output.h"
#include "cli/selection.h"
#include "viewer/json/values.h"
#include "viewer/text/holders.h"
#include "viewer/wording/wording.h"

namespace whyoom::cli {
namespace {

constexpr int kOverBudget = 1;
constexpr size_t kHoldersShown = 5;

struct Peak {
  uint64_t bytes = 0;
  const ProcessSummary* process = nullptr;
  int device = 0;
};

// Why the true peak may be higher than the input shows; else empty.
std::string find_doubt(const Coverage& coverage) {
  if (coverage.one_moment) return "it shows one moment at most";
  if (coverage.starts_late) return "it began after the job did";
  if (coverage.ends_early) return "it stops before the job did";
  return coverage.lost_events != 0 ? "it lacks " + format_count(coverage.lost_events, "event") : "";
}

void require_whole(const Report& report, const ReportOptions& options) {
  for (const ProcessSummary& process : report.processes) {
    const std::string doubt = find_doubt(process.coverage);
    if (!doubt.empty() && options.rank.value_or(process.rank) == process.rank)
      throw InputError(fmt::format("{} cannot show that the peak was within the budget: {}", process.trace, doubt));
  }
}

class CheckCommand : public Command {
 public:
  Usage usage() override {
    return {"check",
            "Exit with 1 if a job's peak is over a budget, or it ran out of memory",
            {selection_.inputs(),
             {"--max-peak", &budget_, "SIZE", "The most that live blocks may have asked for, on any GPU of any process",
              true},
             {"--reserved", &reserved_, "", "Count what the process took from the driver instead"},
             selection_.device(),
             selection_.rank(),
             {"--json", &json_, "", "Print JSON"}},
            {"whyoom check whyoom-traces --max-peak 20G"}};
  }

  int run() override {
    const uint64_t budget = size_argument("--max-peak", budget_);
    ReportOptions options = selection_.options();
    options.depth = Depth::kCause;
    const Report report = analyze(selection_.paths(), options);
    const Peak peak = find_peak(report, options);
    const bool ran_out = report.failure && report.verdict.out_of_memory;
    const bool passed = peak.bytes <= budget && !ran_out;
    if (passed) require_whole(report, options);
    const bool shown =
        peak.process != nullptr && peak.process->trace == report.process.trace && peak.device == report.device;
    const std::vector<Holder> holders = shown ? report.peak_holders : std::vector<Holder>();
    if (json_) {
      print(dump_json({{"schema", kJsonSchema},
                       {"passed", passed},
                       {"max_peak_bytes", budget},
                       {"peak_bytes", peak.bytes},
                       {"measure", reserved_ ? "reserved" : "requested"},
                       {"out_of_memory", ran_out},
                       {"device", peak.process != nullptr ? Json(peak.device) : Json()},
                       {"process", peak.process != nullptr ? to_json(*peak.process) : Json()},
                       {"holders", to_json(holders, kHoldersShown)}}));
    } else {
      Page page(style_for(STDOUT_FILENO));
      page.prose({describe(peak, budget, report.processes.size() > 1), passed ? Ink::kGood : Ink::kAlarm});
      if (ran_out)
        page.prose({"The job ran out of memory, so it needs more than that. See whyoom report.", Ink::kAlarm});
      if (!passed) print_holders(page, "Held at the peak by", holders, kHoldersShown);
      print(std::move(page).finish());
    }
    return passed ? 0 : kOverBudget;
  }

 private:
  Peak find_peak(const Report& report, const ReportOptions& options) const {
    Peak peak;
    for (const ProcessSummary& process : report.processes) {
      for (const ProcessGpu& gpu : process.gpus) {
        if (options.rank.value_or(process.rank) != process.rank || options.device.value_or(gpu.device) != gpu.device)
          continue;
        const uint64_t bytes = reserved_ ? gpu.process_peak.reserved : gpu.process_peak.requested;
        if (peak.process == nullptr || bytes > peak.bytes) peak = {bytes, &process, gpu.device};
      }
    }
    return peak;
  }

  std::string describe(const Peak& peak, uint64_t budget, bool with_rank) const {
    if (peak.process == nullptr) return "The input shows no use of GPU memory.";
    const bool over = peak.bytes > budget;
    return fmt::format("GPU {}{} peaked at {} {}, {} {} the budget of {}.", peak.device,
                       with_rank ? fmt::format(" of rank {}", peak.process->rank) : "", format_bytes(peak.bytes),
                       reserved_ ? "reserved" : "requested",
                       format_bytes(over ? peak.bytes - budget : budget - peak.bytes), over ? "over" : "under",
                       format_bytes(budget));
  }

  Selection selection_;
  std::string budget_;
  bool reserved_ = false;
  bool json_ = false;
};

const Registered<CheckCommand> check_registration;

}  // namespace
}  // namespace whyoom::cli
