// Other processes hold what was missing.
#include "analyzer/explain/rules/rules.h"

namespace whyoom::rules {

Result other_process(const Case& job) {
  const uint64_t others = job.row(RowKind::kOtherProcesses);
  const bool matters = others >= job.shortfall() && at_least(others, 5, job.device().total_bytes);
  if (job.cause() != Cause::kOtherProcess && !matters) return std::nullopt;
  Finding finding{"other_process", "another process", others,
                  fmt::format("Other processes hold {}.", job.share(others))};
  if (const std::vector<Neighbour>& all = job.device().ledger.neighbours; !all.empty() && all.front().bytes != 0) {
    finding.evidence.push_back(
        fmt::format("The largest is process {}, with {}.", all.front().pid, format_bytes(all.front().bytes)));
  }
  return Suspect{finding, Weight::kAside, Cause::kOtherProcess};
}

}  // namespace whyoom::rules
