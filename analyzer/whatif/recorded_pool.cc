#include "analyzer/whatif/recorded_pool.h"

#include <algorithm>
#include <charconv>
#include <ranges>

#include "analyzer/memory/memory_state.h"
#include "analyzer/memory/unmapped.h"
#include "analyzer/whatif/allocator.h"
#include "analyzer/whatif/pool_model.h"

namespace whyoom {
namespace {

uint16_t choose_heap(const TraceStore& store, const Replay& state, int device) {
  const std::optional<RefusalAt>& failure = store.refusals.failure;
  if (failure && failure->by_pool && failure->device == device) return static_cast<uint16_t>(failure->refusal.heap());
  uint16_t largest = 0;
  state.for_each_heap(device, [&](uint16_t id, const trace::Heap& heap, const HeapState&) {
    if (is_pool(heap) && (largest == 0 || state.footprint(id) > state.footprint(largest))) largest = id;
  });
  return largest;
}

uint64_t limit_at_failure(const RecordedPool& pool) {
  if (pool.failure == nullptr || pool.failure->refusal.heap() != pool.heap) return kUnlimited;
  const trace::Statement* stated = pool.store->statement(pool.device);
  const uint64_t limit = nonzero(pool.failure->refusal.limit()).value_or(stated != nullptr ? stated->limit() : 0);
  if (limit == 0) return kUnlimited;
  // A log rounds the figure, except BFC's.
  return uses_bfc(pool.framework) ? limit : std::max(limit, pool.store->device(pool.device).usage.pool.peak.reserved);
}

Message find_obstacle(const RecordedPool& pool) {
  const TraceStore& store = *pool.store;
  if (store.coverage.one_moment) return {"obstacle.one_moment", store.catalog.imports.front().kind()};
  if (pool.device == kHost) return "obstacle.host";
  if (pool.heap == 0) return {"obstacle.no_pool", pool.device};
  if (pool.is_stream_ordered()) return "obstacle.stream_ordered";
  if (pool.allocator().traits.family == PoolFamily::kOther) return {"obstacle.no_model", title_of(pool.framework)};
  if (store.coverage.lost_events != 0) return {"obstacle.lost_events", store.coverage.lost_events};
  return uses_bfc(pool.framework) && pool.config(store.last_time).limit == kUnlimited ? "obstacle.no_limit" : Message();
}

std::optional<Version> find_version(const Catalog& catalog, std::string_view framework) {
  for (const trace::Framework& found : catalog.frameworks) {
    const char* end = found.version().data() + found.version().size();
    Version version;
    const auto [dot, error] = std::from_chars(found.version().data(), end, version.first);
    if (found.name() == framework && error == std::errc() && dot != end &&
        std::from_chars(dot + 1, end, version.second).ec == std::errc())
      return version;
  }
  return std::nullopt;
}

}  // namespace

std::unique_ptr<PoolModel> Allocator::make_model() const { return nullptr; }

const Allocator& allocator_of(std::string_view framework) {
  static const Allocator unknown({});
  const Allocator* known = framework_named(framework).allocator;
  return known != nullptr ? *known : unknown;
}

const Allocator& RecordedPool::allocator() const { return allocator_of(framework); }

std::vector<Alternative> RecordedPool::alternatives(uint64_t time) const {
  return is_stream_ordered() ? std::vector<Alternative>() : allocator().alternatives(*this, time);
}

const trace::PoolPolicy* RecordedPool::policy(uint64_t time) const {
  const trace::PoolPolicy* latest = nullptr;
  for (const auto& [moment, note] : store->notes) {
    if (!note.has_pool_policy() || note.pool_policy().heap() != heap) continue;
    if (latest == nullptr || moment.time <= time) latest = &note.pool_policy();
  }
  return latest;
}

PoolConfig RecordedPool::config(uint64_t time) const {
  PoolConfig config{allocator().traits.family, store->catalog.card(device).total_bytes()};
  allocator().read_config(*this, time, config);
  if (const trace::PoolPolicy* stated = policy(time); stated != nullptr && stated->limit() != 0)
    config.limit = stated->limit();
  if (config.limit == kUnlimited && (!store->coverage.recorded || uses_bfc(framework)))
    config.limit = limit_at_failure(*this);
  return config;
}

std::vector<uint64_t> RecordedPool::change_times() const {
  std::vector<uint64_t> times(std::from_range, std::views::transform(store->settings, &TimedSetting::time));
  for (const auto& [moment, note] : store->notes) {
    if (note.has_pool_policy() && note.pool_policy().heap() == heap) times.push_back(moment.time);
  }
  std::ranges::sort(times);
  return times;
}

RecordedPool find_pool(const TraceStore& store, const Replay& state, int device) {
  RecordedPool pool = describe_pool(store, device, choose_heap(store, state, device));
  if (UnmappedRanges(state, device).bytes_in(pool.heap) != 0) pool.obstacle = "obstacle.unmapped";
  return pool;
}

RecordedPool describe_pool(const TraceStore& store, int device, uint16_t heap) {
  const Catalog& catalog = store.catalog;
  RecordedPool pool{&store, device, heap, catalog.heaps[heap].framework()};
  if (pool.framework.empty() && !catalog.frameworks.empty()) pool.framework = catalog.frameworks.front().name();
  pool.version = find_version(catalog, pool.framework);
  const std::optional<RefusalAt>& failure = store.refusals.failure;
  if (failure && (failure->device == device || (failure->device == kHost && catalog.card(device).integrated())))
    pool.failure = &*failure;
  pool.obstacle = find_obstacle(pool);
  return pool;
}

}  // namespace whyoom
