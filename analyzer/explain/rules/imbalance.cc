// One of the process's GPUs carries far more than the others.
#include <algorithm>

#include "analyzer/explain/rules/rules.h"

namespace whyoom::rules {

Result imbalance(const Case& job) {
  const DeviceReport& device = job.device();
  std::vector<const DeviceReport*> peers;
  for (const DeviceReport& other : job.report().devices) {
    // A GPU that was merely touched, or that the first batch has yet to reach, shows nothing of its share.
    const bool works = at_least(other.main().peak.requested, 2, job.demand()) && job.has_computed(other.device);
    if (other.device != device.device && works) peers.push_back(&other);
  }
  if (peers.empty() || device.device == kHost) return std::nullopt;
  std::ranges::sort(peers, {}, [](const DeviceReport* peer) { return peer->main().peak.requested; });
  const DeviceReport& median = *peers[peers.size() / 2];
  const uint64_t theirs = median.main().peak.requested;
  // The request is left out: the others may have been about to make the same one.
  const uint64_t own = job.demand() - job.request().bytes;
  if (own < theirs + theirs / 2 || !at_least(own - theirs, 10, job.demand())) return std::nullopt;

  Finding finding{"imbalance", "an imbalance between GPUs", own - theirs};
  finding.summary = fmt::format("GPU {} holds {}, while {} peaked at {}.", device.device, job.share(own),
                                peers.size() == 1 ? fmt::format("GPU {}", median.device)
                                                  : fmt::format("the median of the other {}", peers.size()),
                                format_bytes(theirs));
  uint64_t largest_excess = 0;
  for (const Holder& holder : job.holders()) {
    const auto same = std::ranges::find(median.top_holders, holder.where.name(),
                                        [](const Holder& other) { return other.where.name(); });
    const uint64_t there = same != median.top_holders.end() ? same->bytes : 0;
    if (holder.bytes <= there + largest_excess) continue;
    largest_excess = holder.bytes - there;
    finding.line = holder.where.frames.empty() ? std::nullopt : std::optional(holder.where.frames.front());
    finding.evidence = {fmt::format("The largest difference is at {}, which holds {} here.", holder.where.name(),
                                    format_bytes(holder.bytes))};
  }
  if (job.uses("nn/parallel/data_parallel.py")) {
    finding.fixes.emplace_back(
        "nn.DataParallel gathers all outputs and keeps the optimizer on one GPU. Use "
        "DistributedDataParallel, or compute the loss inside the wrapped module.");
  } else if (job.uses("mirrored_")) {
    finding.fixes.emplace_back(
        "Keep the loss and the metrics on each replica, and check that the batch size is the global one.");
  } else {
    job.advise(finding,
               {.any = "Move part of this GPU's work to the others.",
                .tensorflow = "Use tf.distribute.MirroredStrategy, build the model in its scope, and compute "
                              "the loss on each replica.",
                .jax = "Give large arrays a NamedSharding: without one, an array lives on the first GPU alone."});
  }
  return Suspect{finding, at_least(finding.bytes, 25, job.demand()) ? Weight::kUnusual : Weight::kAside};
}

}  // namespace whyoom::rules
