#include "analyzer/memory/memory_state.h"

#include <algorithm>

#include "analyzer/memory/ledger.h"
#include "analyzer/memory/unmapped.h"
#include "analyzer/whatif/allocator.h"

namespace whyoom {
namespace {

std::vector<PoolReport> list_pools(const TraceStore& store, const Replay& state, int ordinal, const Moment& moment) {
  std::map<uint32_t, PoolReport> pools;
  for (const auto& [id, heap] : store.catalog.heaps.all()) {
    if (!is_pool(heap) || heap.device() != ordinal || id > UINT16_MAX) continue;
    pools[id] = {static_cast<uint16_t>(id), heap.framework(), heap.name(), {}, 0, {}};
  }
  const UnmappedRanges unmapped(state, ordinal);
  state.for_each_heap(ordinal, [&](uint16_t id, const trace::Heap& definition, const HeapState& heap) {
    if (!is_pool(definition)) return;
    PoolReport& pool = pools[id];
    pool.current = {heap.totals().requested, heap.totals().allocated, state.footprint(id)};
    pool.asleep.reserved = unmapped.bytes_in(id);
    if (pool.asleep.reserved == 0) return;
    for (const auto& [address, block] : heap.blocks()) {
      if (!block.waiting) pool.asleep.allocated += unmapped.bytes_in(id, address, block.size);
    }
  });
  for (const auto& [when, note] : store.notes) {
    const trace::PoolPolicy& policy = note.pool_policy();
    const auto pool = pools.find(policy.heap());
    if (pool == pools.end() || (when.position > moment.position && pool->second.limit != 0)) continue;
    pool->second.limit = policy.limit();
    if (policy.has_grows()) pool->second.grows = policy.grows();
  }
  std::vector<PoolReport> listed;
  listed.reserve(pools.size());
  for (auto& [id, pool] : pools) listed.push_back(std::move(pool));
  return listed;
}

std::optional<HostLimits> host_limits_at(const TraceStore& store, const Moment& moment) {
  std::optional<HostLimits> limits;
  for (const auto& [when, note] : store.notes) {
    if (!note.has_host_memory() || when.time > moment.time) continue;
    const trace::HostMemory& host = note.host_memory();
    limits = {only_if(host.has_total_bytes(), host.total_bytes()),
              only_if(host.has_available_bytes(), host.available_bytes()),
              only_if(host.has_cgroup_limit(), host.cgroup_limit()),
              only_if(host.has_cgroup_usage(), host.cgroup_usage()), only_if(host.has_lock_limit(), host.lock_limit())};
  }
  return limits;
}

bool is_idle(const MemoryState& device) {
  return device.pool && device.total_bytes != 0 && device.pool->peak.reserved >= device.total_bytes / 5 &&
         device.pool->peak.requested < device.pool->peak.reserved / 100;
}

}  // namespace

MemoryState describe_device(const TraceStore& store, const Replay& state, int ordinal, const Moment& moment,
                            const RefusalAt* refusal) {
  const Catalog& catalog = store.catalog;
  const DeviceHistory& whole_run = store.device(ordinal);
  const DeviceUsage& now = state.device(ordinal);
  MemoryState device;
  device.device = ordinal;
  const trace::Device& card = catalog.card(ordinal);
  device.name = card.name();
  device.uuid = card.uuid();
  device.total_bytes = card.total_bytes();
  device.integrated = card.integrated();
  const auto figures = [](Figures over_run, const Figures& at_moment) {
    over_run.current = at_moment.current;
    return over_run;
  };
  const std::optional<RefusalAt>& failure = store.refusals.failure;
  // A pool's very first request may be the one that fails.
  if (whole_run.usage.pool.seen || (failure && failure->by_pool && failure->device == ordinal)) {
    device.pool = figures(whole_run.usage.pool, now.pool);
    device.pools = list_pools(store, state, ordinal, moment);
  }
  device.driver = figures(whole_run.usage.driver, now.driver);
  device.process_peak = whole_run.process_peak;
  device.idle = is_idle(device);
  device.managed_bytes = now.managed.current.requested;
  device.imported_bytes = now.imported.current.requested;
  device.contexts_created = whole_run.contexts_created;
  if (whole_run.modules_loaded != 0) device.modules_loaded = whole_run.modules_loaded;

  const bool refused = refusal != nullptr && refusal->device == ordinal;
  const bool sampled = refused || (refusal != nullptr && refusal->device == kHost && device.integrated);
  const auto occupancy =
      estimate_occupancy(whole_run.samples, device.total_bytes, catalog.process.pid(), moment.time, sampled);
  if (ordinal == kHost || device.integrated) device.host_limits = host_limits_at(store, moment);
  device.ledger = build_ledger(state, catalog, store.stacks(), device, occupancy);
  if (ordinal != kHost) {
    // Another framework's holes are of no use to a refused request.
    const std::string& framework = catalog.heaps[refused ? refusal->refusal.heap() : 0].framework();
    device.fragmentation = measure_fragmentation(store, state, ordinal, framework);
  }
  apply_statement(store, refusal, device);
  return device;
}

RefusedRequest describe_refusal(const TraceStore& store, const RefusalAt& found) {
  const trace::Refusal& refusal = found.refusal;
  const trace::Heap& heap = store.catalog.heaps[refusal.heap()];
  RefusedRequest request{found.device,
                         only_if(refusal.has_requested(), refusal.requested()),
                         refusal.growth(),
                         refusal.limit(),
                         found.moment.time,
                         refusal.lane(),
                         static_cast<uint16_t>(refusal.heap()),
                         found.by_pool,
                         refusal.harmless(),
                         heap.framework(),
                         refusal.call(),
                         refusal.error(),
                         refusal.error_name(),
                         store.catalog.shape(refusal.tensor()),
                         store.stacks().with_source(refusal.site()),
                         heap.memory() == trace::PAGEABLE};
  const trace::Statement* stated = store.statement(found.device);
  if (stated == nullptr || !store.refusals.failure || &found != &*store.refusals.failure) return request;
  if (request.limit == 0) request.limit = stated->limit();
  if (!stated->library().empty() || store.coverage.one_moment) request.where.library = stated->library();
  return request;
}

uint64_t MemoryState::held() const {
  uint64_t bytes = main().current.reserved;
  for (const PoolReport& one : pools) bytes -= one.asleep.reserved;
  return bytes;
}

const PoolReport* MemoryState::find_pool(uint16_t heap) const {
  const auto found = std::ranges::find(pools, heap, &PoolReport::heap);
  return found != pools.end() ? &*found : nullptr;
}

uint64_t MemoryState::row(RowKind kind, std::string_view framework) const {
  return std::max<int64_t>(ledger.bytes(kind, framework).value_or(0), 0);
}

const PoolReport* MemoryState::largest_pool_besides(std::string_view framework) const {
  const PoolReport* largest = nullptr;
  for (const PoolReport& one : pools) {
    if (one.framework != framework && (largest == nullptr || one.held() > largest->held())) largest = &one;
  }
  return largest;
}

const LedgerRow* MemoryState::largest_row_outside_pool() const {
  const LedgerRow* largest = nullptr;
  for (const LedgerRow& one : ledger.rows) {
    if (one.is_outside_pool() && (largest == nullptr || one.bytes > largest->bytes)) largest = &one;
  }
  return largest;
}

Shortage MemoryState::shortage(const RefusedRequest& request) const {
  const trace::Statement& log = stated ? *stated : trace::Statement::default_instance();
  Shortage need{request.requested.value_or(0), std::max(request.growth, request.requested.value_or(0))};
  if (fragmentation) {
    const PoolReport* own = find_pool(request.heap);
    need.held = (own != nullptr ? own->current : main().current).reserved;
  } else if (stated) {
    need.held = log.has_reserved() ? log.reserved() : log.allocated() + row(RowKind::kHoles);
  } else {
    // A stream-ordered pool shows no segments, and caps what is in use.
    need.held = main().current.allocated;
  }
  need.headroom = less(request.limit, need.held);
  need.free_on_card = knows(RowKind::kFree) ? row(RowKind::kFree)
                                            : only_if(log.has_free_at_start() && !log.growth_refused(),
                                                      less(log.free_at_start(), need.held));
  need.free = need.free_on_card.value_or(0);
  need.default_limit =
      request.limit != 0 &&
      allocator_of(request.framework).is_default_limit(request.limit, total_bytes, less(need.free, need.headroom));
  if (need.default_limit) {
    // A pool that was refused with room under its limit was refused by the card.
    const bool by_card = !knows(RowKind::kFree) && (log.growth_refused() || need.headroom >= need.growth);
    need.free = by_card ? 0 : std::min(need.free_on_card.value_or(need.headroom), need.headroom);
  }
  const bool capped = request.limit != 0 && need.free >= need.growth;
  need.shortfall = std::max<uint64_t>(less(need.growth, capped ? need.headroom : need.free), 1);
  return need;
}

}  // namespace whyoom
