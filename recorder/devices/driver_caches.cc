#include "recorder/devices/driver_caches.h"

#include <map>
#include <mutex>
#include <vector>

#include "recorder/devices/driver.h"
#include "recorder/session/definitions.h"
#include "recorder/session/session.h"

namespace whyoom::recorder {
namespace {

struct Pool {
  PoolPlace place;
  uint64_t reserved = 0;
};

struct Caches {
  std::mutex mutex;  // held across a query, so that a pool is not destroyed while it is asked
  std::map<CUmemoryPool, Pool> pools;
  std::map<uint16_t, uint64_t> reserved_by_heap;
  std::map<int, std::vector<Event>> graph_growth;
  uint64_t graph_serial = 0;
};

constinit std::atomic<const char*> pool_owner{""};

Caches& caches() {
  static auto& instance = *new Caches;
  return instance;
}

void set_reserved(Pool& pool, uint64_t bytes) {
  if (bytes == pool.reserved) return;
  uint64_t& total = caches().reserved_by_heap[pool.place.heap];
  total += bytes - pool.reserved;
  pool.reserved = bytes;
  record({.kind = EventKind::RESERVE, .heap = pool.place.heap, .size = total});
}

void refresh(CUmemoryPool handle, Pool& pool) {
  if (const std::optional<uint64_t> bytes = pool_reserved_bytes(handle)) set_reserved(pool, *bytes);
}

std::optional<PoolPlace> place_on(std::optional<int> device) {
  if (!device) return std::nullopt;
  return PoolPlace{*device, *device == kHost ? heap_id(kHost, Memory::STREAM_ORDERED) : stream_ordered_heap(*device)};
}

}  // namespace

void claim_stream_ordered_pools(const char* framework) { pool_owner = framework; }

uint16_t stream_ordered_heap(int device) { return heap_id(device, Memory::STREAM_ORDERED, pool_owner.load()); }

StreamOrderedBlock note_stream_ordered_allocation(CUdeviceptr pointer, CUstream stream) {
  // After an attach, a pool's cache cannot be told from the blocks that it had already.
  const bool follows_pools = baseline_number() == 0;
  const StreamAllocation found = describe_stream_allocation(pointer, stream, !follows_pools);
  if (found.captured) return {.captured = true};
  if (!follows_pools || found.pool == nullptr)
    return {.place = place_on(found.device ? found.device : current_device())};
  const std::lock_guard lock(caches().mutex);
  auto pool = caches().pools.find(found.pool);
  if (pool == caches().pools.end()) {
    const std::optional<PoolPlace> place = place_on(describe_stream_allocation(pointer, stream, true).device);
    if (!place) return {};
    pool = caches().pools.emplace(found.pool, Pool{*place}).first;
  }
  refresh(found.pool, pool->second);
  return {.place = pool->second.place};
}

void refresh_stream_ordered_pools(std::optional<int> device) {
  const std::lock_guard lock(caches().mutex);
  for (auto& [handle, pool] : caches().pools) {
    if (!device || pool.place.device == *device) refresh(handle, pool);
  }
}

void forget_stream_ordered_pool(CUmemoryPool pool) {
  const std::lock_guard lock(caches().mutex);
  if (auto known = caches().pools.extract(pool)) set_reserved(known.mapped(), 0);
}

void refresh_graph_memory(int device, uint32_t site, uint32_t thread) {
  const std::lock_guard lock(caches().mutex);
  const std::optional<uint64_t> answer = graph_reserved_bytes(device);
  if (!answer) return;
  const uint64_t reserved = *answer;
  if (baseline_number() != 0 && !caches().graph_growth.contains(device)) site = before_attach_site();
  std::vector<Event>& growth = caches().graph_growth[device];
  uint64_t recorded = 0;
  for (const Event& block : growth) recorded += block.size;

  // The driver does not say whose memory a trim took, so the newest growth goes first.
  Event block{.kind = EventKind::ALLOC, .site = site, .thread = thread};
  while (recorded > reserved) {
    block = growth.back();
    growth.pop_back();
    recorded -= block.size;
    record({.kind = EventKind::FREE, .heap = block.heap, .site = site, .address = block.address});
  }
  if (recorded == reserved) return;
  block.heap = heap_id(device, Memory::GRAPH);
  block.address = ++caches().graph_serial;
  block.requested = block.size = reserved - recorded;
  growth.push_back(block);
  record(block);
}

void forget_driver_caches() {
  const std::lock_guard lock(caches().mutex);
  caches().graph_growth.clear();
}

}  // namespace whyoom::recorder
