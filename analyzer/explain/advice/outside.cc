// Memory that the refused call could not reach, because another process, pool or library had it.
#include <algorithm>

#include "analyzer/explain/advice/adviser.h"

namespace whyoom {
namespace {

// How to make `holder` leave memory that it does not use to others. Returns whether there is a way.
bool advise_on_idle(Adviser& adviser, const RecordedPool& holder) {
  const Facts& job = adviser.job;
  const PoolReport* shown = job.memory.find_pool(holder.heap);
  const Totals totals =
      shown != nullptr ? Totals{0, shown->in_use(), shown->held()} : job.state.device(holder.device).pool.current;
  const uint64_t idle = less(totals.reserved, totals.allocated);
  const uint64_t missing = job.request.requested ? job.need.shortfall : std::max<uint64_t>(totals.reserved / 10, 1);
  // A log may give no figures at all.
  if (totals.reserved != 0 && idle < missing) return false;
  return holder.allocator().release_idle(adviser, holder,
                                         totals.reserved != 0 ? Message("reason.idle", idle) : Message());
}

void advise_on_overhead(Adviser& adviser) {
  const Facts& job = adviser.job;
  const LedgerRow* row = job.memory.largest_row_outside_pool();
  if (row == nullptr) return;
  for (const Framework* framework : known_frameworks()) {
    if (framework->advise_on_row != nullptr && framework->advise_on_row(adviser, *row)) return;
  }
  if (adviser.verdict.line && row->kind == RowKind::kLibrary)
    return adviser.suggest({"fix.shrink_library", adviser.verdict.line, row->name, title_of(adviser.pool.framework)});
  adviser.suggest({"fix.find_outside", row->bytes, !job.store.catalog.imports.empty()});
}

// A rank, or what started this process or was started with it.
bool is_own(const Facts& job, const Neighbour& process) {
  const trace::Process& self = job.store.catalog.process;
  return process.related || process.pid == self.parent_pid() ||
         std::ranges::any_of(job.report.processes, [&](const ProcessSummary& member) {
           return member.pid == process.pid && member.host == self.host();
         });
}

// Inside a container NVML has other pids, so the run's own traces must show who is on this GPU.
uint64_t held_by_own_processes(const Facts& job) {
  uint64_t listed = 0;
  for (const Neighbour& process : job.memory.ledger.neighbours) listed += is_own(job, process) ? process.bytes : 0;
  uint64_t recorded = 0;
  for (const ProcessSummary& member : job.report.processes) {
    const auto gpu = std::ranges::find(member.gpus, job.memory.uuid, &ProcessGpu::uuid);
    if (gpu != member.gpus.end() && !gpu->uuid.empty() && member.trace != job.report.process.trace)
      recorded += gpu->process_peak.reserved + job.row(RowKind::kContext);
  }
  return listed != 0 || job.memory.ledger.lists_this_pid ? listed
                                                         : std::min(recorded, job.row(RowKind::kOtherProcesses));
}

}  // namespace

void advise_on_neighbours(Adviser& adviser) {
  const Facts& job = adviser.job;
  const uint64_t own = held_by_own_processes(job);
  const uint64_t strangers = less(job.row(RowKind::kOtherProcesses), own);
  if (own > strangers) {
    if (adviser.verdict.pattern.empty()) adviser.suggest({"fix.share_gpu", own});
    return;
  }
  const std::vector<Neighbour>& all = job.memory.ledger.neighbours;
  const auto first = std::ranges::find_if(all, [&](const Neighbour& one) { return !is_own(job, one); });
  const bool named = first != all.end() && first->pid != 0 && first->bytes != 0;
  adviser.suggest(named ? Message("fix.stop_process", first->pid, first->bytes) : "fix.stop_processes");
  if (job.memory.total_bytes != 0 && at_least(named ? first->bytes : strangers, 70, job.memory.total_bytes))
    adviser.suggest("fix.neighbour_preallocates");
}

void advise_on_outside(Adviser& adviser) {
  const Facts& job = adviser.job;
  if (!job.request.by_pool) {
    advise_on_idle(adviser, adviser.pool);
    return;
  }
  const PoolReport* rival = job.memory.largest_pool_besides(adviser.pool.framework);
  if (rival == nullptr || rival->held() < job.row(RowKind::kLibrary)) return advise_on_overhead(adviser);
  if (!advise_on_idle(adviser, describe_pool(job.store, job.request.device, rival->heap))) {
    adviser.suggest({"fix.free_rival", title_of(rival->framework), rival->in_use(), title_of(adviser.pool.framework)});
  } else if (Message hide("fix.hide_gpus"); spell(framework_named(rival->framework), hide)) {
    adviser.suggest(hide);
  }
}

void advise_on_pinned(Adviser& adviser) {
  const Facts& job = adviser.job;
  if (adviser.pool.allocator().raise_pinned_cap(adviser)) return;
  for (const auto& [ordinal, card] : job.store.catalog.devices) {
    if (!card.integrated() || job.state.device(ordinal).pool.current.reserved < card.total_bytes() / 2) continue;
    if (!advise_on_idle(adviser, find_pool(job.store, job.state, ordinal))) adviser.suggest("fix.shared_memory");
    return;
  }
  adviser.pool.allocator().advise_on_pinned(adviser);
  const HostLimits limits = job.memory.host_limits.value_or(HostLimits());
  const uint64_t growth = std::min(job.need.growth, kUnlimited);
  Message room = "room.ram";
  if (limits.cgroup_limit && limits.cgroup_usage && *limits.cgroup_usage + growth > *limits.cgroup_limit) {
    room = {"room.cgroup", limits.cgroup_limit};
  } else if (limits.lock_limit >= adviser.held() && limits.lock_limit < adviser.held() + growth) {
    room = {"room.lock", limits.lock_limit};
  }
  adviser.suggest({"fix.pin_less", adviser.verdict.line, room});
}

}  // namespace whyoom
