#include "analyzer/memory/devices.h"

#include "analyzer/memory/holes.h"
#include "analyzer/memory/ledger.h"
#include "analyzer/memory/stated.h"
#include "analyzer/memory/unmapped.h"

namespace whyoom {
namespace {

std::vector<PoolReport> list_pools(const History& history, const Replay& state, int ordinal, const Moment& moment) {
  std::map<uint32_t, PoolReport> pools;
  for (const auto& [id, heap] : history.catalog->heaps.all()) {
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
  for (const auto& [when, note] : history.notes) {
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

std::optional<HostLimits> host_limits_at(const History& history, const Moment& moment) {
  std::optional<HostLimits> limits;
  const auto field = [](bool present, uint64_t value) { return present ? std::optional(value) : std::nullopt; };
  for (const auto& [when, note] : history.notes) {
    if (!note.has_host_memory() || when.time > moment.time) continue;
    const trace::HostMemory& host = note.host_memory();
    limits = {field(host.has_total_bytes(), host.total_bytes()),
              field(host.has_available_bytes(), host.available_bytes()),
              field(host.has_cgroup_limit(), host.cgroup_limit()), field(host.has_cgroup_usage(), host.cgroup_usage()),
              field(host.has_lock_limit(), host.lock_limit())};
  }
  return limits;
}

bool is_idle(const DeviceReport& device) {
  return device.pool && device.total_bytes != 0 && device.pool->peak.reserved >= device.total_bytes / 5 &&
         device.pool->peak.requested < device.pool->peak.reserved / 100;
}

}  // namespace

DeviceReport describe_device(const History& history, Stacks& stacks, const Replay& state, int ordinal,
                             const Moment& moment, const RefusalAt* refusal) {
  static const DeviceHistory unused;
  const Catalog& catalog = *history.catalog;
  const auto found = history.devices.find(ordinal);
  const DeviceHistory& whole_run = found != history.devices.end() ? found->second : unused;
  const DeviceUsage& now = state.device(ordinal);
  DeviceReport device;
  device.device = ordinal;
  if (const auto card = catalog.devices.find(ordinal); card != catalog.devices.end()) {
    device.name = card->second.name();
    device.uuid = card->second.uuid();
    device.total_bytes = card->second.total_bytes();
    device.integrated = card->second.integrated();
  }
  const auto figures = [](Figures over_run, const Figures& at_moment) {
    over_run.current = at_moment.current;
    return over_run;
  };
  const std::optional<RefusalAt>& fatal = history.refusals.fatal;
  // A pool's very first request may be the one that fails.
  if (whole_run.usage.pool.seen || (fatal && fatal->by_pool && fatal->device == ordinal)) {
    device.pool = figures(whole_run.usage.pool, now.pool);
    device.pools = list_pools(history, state, ordinal, moment);
  }
  device.driver = figures(whole_run.usage.driver, now.driver);
  device.idle = is_idle(device);
  device.managed_bytes = now.managed.current.requested;
  device.imported_bytes = now.imported.current.requested;
  device.contexts_created = whole_run.contexts_created;
  if (whole_run.modules_loaded != 0) device.modules_loaded = whole_run.modules_loaded;

  const bool refused = refusal != nullptr && refusal->device == ordinal;
  const bool sampled = refused || (refusal != nullptr && refusal->device == kHost && device.integrated);
  const auto occupancy =
      estimate_occupancy(whole_run.samples, device.total_bytes, catalog.process.pid(), moment.time, sampled);
  if (ordinal == kHost || device.integrated) device.host_limits = host_limits_at(history, moment);
  device.ledger = build_ledger(state, catalog, stacks, device, occupancy);
  if (ordinal != kHost) {
    // Another framework's holes are of no use to a refused request.
    const std::string& framework = catalog.heaps[refused ? refusal->refusal.heap() : 0].framework();
    device.fragmentation = measure_fragmentation(state, catalog, stacks, ordinal, framework);
  }
  apply_statement(history, refusal, device);
  return device;
}

}  // namespace whyoom
