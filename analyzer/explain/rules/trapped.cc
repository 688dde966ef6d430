// Memory that the job no longer uses, and that the request still could not have.
#include <algorithm>

#include "analyzer/explain/rules/rules.h"

namespace whyoom::rules {
namespace {

bool strays_onto(const ProcessSummary& process, const std::string& uuid) {
  const auto here = std::ranges::find(process.gpus, uuid, &ProcessGpu::uuid);
  return here != process.gpus.end() && here != process.gpus.begin() &&
         here->peak_requested * 2 <= process.gpus.front().peak_requested;
}

// By lane, the free bytes of the pool that refused.
std::map<uint32_t, int64_t> idle_by_lane(const Facts& job) {
  std::map<uint32_t, int64_t> idle;
  if (job.request.heap >= job.state.table().heaps().size()) return idle;
  const HeapState& heap = job.state.table().heaps()[job.request.heap];
  for (const auto& [address, segment] : heap.segments()) idle[segment.lane] += static_cast<int64_t>(segment.size);
  for (const auto& [address, block] : heap.blocks()) {
    if (const Segment* segment = heap.segment_holding(address)) idle[segment->lane] -= static_cast<int64_t>(block.size);
  }
  return idle;
}

}  // namespace

// Ranks that work on other GPUs, and have also touched this one.
Result stray_contexts(const Facts& job) {
  constexpr size_t kRanksListed = 8;
  const MemoryState& memory = job.memory;
  std::vector<Message> ranks;
  uint64_t bytes = 0;
  for (const ProcessSummary& process : job.report.processes) {
    if (memory.uuid.empty() || process.trace == job.report.process.trace || !strays_onto(process, memory.uuid))
      continue;
    ranks.emplace_back("input.text", process.rank);
    // Inside a container NVML has other pids. A context costs the same in each process, though.
    const auto known = std::ranges::find(memory.ledger.neighbours, process.pid, &Neighbour::pid);
    bytes += known != memory.ledger.neighbours.end() && known->bytes != 0
                 ? known->bytes
                 : job.row(RowKind::kContext) +
                       std::ranges::find(process.gpus, memory.uuid, &ProcessGpu::uuid)->peak_reserved;
  }
  bytes = std::min(bytes, job.row(RowKind::kOtherProcesses));
  if (bytes == 0) return std::nullopt;
  const bool explains_others = job.cause == Cause::kOtherProcess;
  const bool telling = explains_others ? at_least(bytes, 50, job.row(RowKind::kOtherProcesses))
                                       : bytes >= job.need.shortfall && at_least(bytes, 10, memory.total_bytes);
  const size_t count = ranks.size();
  Finding finding = pattern("pattern.stray_contexts", bytes, if_so(telling, Weight::kTrapped),
                            {"stray.summary", count, count > 1, job.share(bytes)});
  if (explains_others && telling) finding.cause = job.cause;
  ranks.resize(std::min(count, kRanksListed));
  finding.evidence.emplace_back("stray.ranks", count > 1, ranks, count > kRanksListed);
  finding.fixes.push_back({"fix.choose_gpu_first"});
  return finding;
}

// Blocks that the job has let go of, and that the pool holds back for another stream.
Result deferred_frees(const Facts& job) {
  const uint64_t waiting = job.row(RowKind::kWaiting);
  if (waiting < job.need.shortfall || !at_least(waiting, 5, job.memory.held())) return std::nullopt;
  const Blame blame = job.blame(job.phases().waiting, [](const AgedBlock&) { return true; }, false);
  Finding finding =
      pattern("pattern.deferred_frees", waiting, if_so(at_least(waiting, 20, job.memory.held()), Weight::kTrapped),
              {"deferred.summary", job.share(waiting)}, blame.where.line());
  if (blame.count != 0) finding.evidence.emplace_back("deferred.line", blame.where, blame.line_bytes, blame.line_count);
  finding.fixes.push_back({"fix.wait_for_stream"});
  job.add_if_spelled(finding, "fix.limit_gathers");
  return finding;
}

// Free memory that belongs to a CUDA graph's pool or to another stream.
Result private_pool(const Facts& job) {
  uint64_t in_pools = 0;
  uint64_t in_streams = 0;
  uint64_t pools = 0;
  for (const auto& [id, bytes] : idle_by_lane(job)) {
    if (id == job.request.lane || bytes <= 0) continue;
    const bool owned = is_private(job.store.catalog.lanes[id]);
    (owned ? in_pools : in_streams) += bytes;
    pools += owned;
  }
  const uint64_t idle = in_pools + in_streams;
  if (idle < job.need.shortfall || !at_least(idle, 5, job.memory.held())) return std::nullopt;
  const bool graphs = in_pools >= in_streams;
  const bool telling = at_least(idle, 50, job.row(RowKind::kHoles)) && at_least(idle, 10, job.memory.held());
  Finding finding = pattern({"pattern.private_pool", graphs}, idle, if_so(telling, Weight::kTrapped),
                            {"private.summary", job.share(idle), graphs});
  if (telling) finding.cause = Cause::kFragmentation;
  if (in_pools != 0) finding.evidence.emplace_back("private.pools", in_pools, pools);
  if (in_streams != 0) finding.evidence.emplace_back("private.streams", in_streams);
  if (graphs && pools > 1) job.add_if_spelled(finding, "fix.share_pool");
  finding.fixes.push_back({graphs ? "fix.fewer_graphs" : "fix.one_stream"});
  return finding;
}

// Blocks that only Python's garbage collector frees. A list that the script clears gives the same sawtooth, but is
// cleared at one point of the step, while the collector runs wherever enough objects happen to have been made.
Result reference_cycle(const Facts& job) {
  const Phases& phases = job.phases();
  const Blame blame = job.blame([&](const AgedBlock& block) {
    return block.main && block.step != 0 && block.step != phases.step() && phases.life(block).released != 0;
  });
  if (job.framework.empty() || !at_least(blame.bytes, 10, phases.demand)) return std::nullopt;
  std::set<uint32_t> points;
  uint64_t bursts = 0;
  uint64_t largest = 0;
  for (const Burst& burst : phases.bursts) {
    if (!at_least(burst.bytes, 2, blame.bytes)) continue;
    points.insert(burst.after_place);
    ++bursts;
    largest = std::max(largest, burst.bytes);
  }
  if (points.size() < 2 || (points.size() == 2 && bursts > 4)) return std::nullopt;
  Finding finding = pattern("pattern.reference_cycle", blame.bytes, Weight::kTrapped,
                            {"cycle.summary", blame.where, job.share(blame.bytes)}, blame.where.line());
  finding.evidence.emplace_back("cycle.bursts", bursts, points.size(), largest);
  finding.fixes = {{"fix.break_cycle"}, {"fix.collect"}};
  return finding;
}

}  // namespace whyoom::rules
