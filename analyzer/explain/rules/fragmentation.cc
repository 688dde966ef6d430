// Holes in the pool that would hold the request if they were one.
#include "analyzer/explain/rules/rules.h"

namespace whyoom::rules {

Result fragmentation(const Case& job) {
  const uint64_t holes = job.row(RowKind::kHoles);
  const bool matters = job.report().failure->by_pool && holes >= job.shortfall() &&
                       at_least(holes, 10, job.device().held()) && job.cause() == Cause::kCapacity;
  if (job.cause() != Cause::kFragmentation && !matters) return std::nullopt;
  Finding finding{"fragmentation", "fragmentation", holes, fmt::format("Holes in the pool take {}.", job.share(holes))};
  if (const std::optional<Fragmentation>& map = job.device().fragmentation) {
    finding.evidence.push_back(fmt::format("The largest of {} is {}.", format_count(map->hole_count, "hole"),
                                           format_bytes(map->largest_hole)));
    if (!map->pins.empty()) finding.line = map->pins.front().frame;
  }
  return Suspect{finding, Weight::kAside, Cause::kFragmentation};
}

}  // namespace whyoom::rules
