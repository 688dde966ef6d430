// Ranks that work on other GPUs, and have also touched this one.
#include <fmt/ranges.h>

#include <algorithm>

#include "analyzer/explain/rules/rules.h"

namespace whyoom::rules {
namespace {

constexpr size_t kRanksListed = 8;

bool strays_onto(const ProcessSummary& process, const std::string& uuid) {
  const auto here = std::ranges::find(process.gpus, uuid, &ProcessGpu::uuid);
  return here != process.gpus.end() && here != process.gpus.begin() &&
         here->peak_requested * 2 <= process.gpus.front().peak_requested;
}

}  // namespace

Result stray_contexts(const Case& job) {
  const Report& report = job.report();
  const DeviceReport& device = job.device();
  if (device.uuid.empty()) return std::nullopt;
  std::vector<uint32_t> ranks;
  uint64_t bytes = 0;
  for (const ProcessSummary& process : report.processes) {
    if (process.trace == report.process.trace || !strays_onto(process, device.uuid)) continue;
    ranks.push_back(process.rank);
    // Inside a container NVML has other pids. A context costs the same in each process, though.
    const auto known = std::ranges::find(device.ledger.neighbours, process.pid, &Neighbour::pid);
    bytes += known != device.ledger.neighbours.end() && known->bytes != 0
                 ? known->bytes
                 : job.row(RowKind::kContext) +
                       std::ranges::find(process.gpus, device.uuid, &ProcessGpu::uuid)->peak_reserved;
  }
  bytes = std::min(bytes, job.row(RowKind::kOtherProcesses));
  if (bytes == 0) return std::nullopt;

  Finding finding{"stray_contexts", "stray contexts", bytes};
  finding.summary =
      fmt::format("{} that {} on other GPUs also {} {} of this one.", format_count(ranks.size(), "rank"),
                  ranks.size() == 1 ? "works" : "work", ranks.size() == 1 ? "holds" : "hold", job.share(bytes));
  const bool more = ranks.size() > kRanksListed;
  ranks.resize(std::min(ranks.size(), kRanksListed));
  finding.evidence.push_back(fmt::format("{} {}{} used CUDA here, at the cost of a context.",
                                         ranks.size() == 1 ? "Rank" : "Ranks", fmt::join(ranks, ", "),
                                         more ? " and more" : ""));
  job.advise(
      finding,
      {.any = "Choose each rank's GPU before any other CUDA call, or give it only that one in CUDA_VISIBLE_DEVICES.",
       .pytorch = "Call torch.cuda.set_device(local_rank) before anything else touches CUDA, pass device_id= to "
                  "init_process_group, and load checkpoints with torch.load(map_location=\"cpu\").",
       .tensorflow = "Call tf.config.set_visible_devices(gpus[local_rank], \"GPU\") before anything else.",
       .jax = "Call jax.distributed.initialize(local_device_ids=[local_rank]) before anything else.",
       .cupy = "Call cupy.cuda.Device(local_rank).use() before anything else touches CUDA."});
  const bool decisive = job.cause() == Cause::kOtherProcess
                            ? at_least(bytes, 50, job.row(RowKind::kOtherProcesses))
                            : bytes >= job.shortfall() && at_least(bytes, 10, device.total_bytes);
  return Suspect{finding, decisive ? Weight::kTrapped : Weight::kAside};
}

}  // namespace whyoom::rules
