// Free memory that belongs to a CUDA graph's pool or to another stream.
#include "analyzer/explain/rules/rules.h"

namespace whyoom::rules {

Result private_pool(const Case& job) {
  uint64_t in_pools = 0;
  uint64_t in_streams = 0;
  uint64_t pools = 0;
  for (const IdleLane& lane : job.idle_lanes()) {
    (lane.is_private ? in_pools : in_streams) += lane.bytes;
    pools += lane.is_private;
  }
  const uint64_t idle = in_pools + in_streams;
  const uint64_t reserved = job.device().held();
  if (idle < job.shortfall() || !at_least(idle, 5, reserved)) return std::nullopt;

  const bool graphs = in_pools >= in_streams;
  Finding finding{"private_pool", graphs ? "private pools" : "memory held for other streams", idle};
  finding.summary = fmt::format("{} is idle, but belongs to {}, so this request may not use it.", job.share(idle),
                                graphs ? "CUDA graphs or other private pools" : "another stream");
  if (in_pools != 0) {
    finding.evidence.push_back(
        fmt::format("{} is in {}.", format_bytes(in_pools), format_count(pools, "private pool")));
  }
  if (in_streams != 0)
    finding.evidence.push_back(fmt::format("{} is held for other streams.", format_bytes(in_streams)));
  if (!graphs) {
    job.advise(finding, {.any = "Allocate on one stream, even if you compute on several."});
  } else {
    if (pools > 1)
      job.advise(finding, {.pytorch = "Let the graphs share one pool: torch.cuda.graph(graph, pool=first.pool())."});
    job.advise(finding, {.any = "Capture fewer or smaller shapes, and delete the graphs that you no longer replay."});
  }
  const bool decisive = at_least(idle, 50, job.row(RowKind::kHoles)) && at_least(idle, 10, reserved);
  return Suspect{finding, decisive ? Weight::kTrapped : Weight::kAside};
}

}  // namespace whyoom::rules
