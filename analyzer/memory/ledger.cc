#include "analyzer/memory/ledger.h"

#include <algorithm>

#include "analyzer/memory/unmapped.h"
#include "analyzer/symbols/packages.h"
#include "analyzer/whatif/allocator.h"

namespace whyoom {
namespace {

class PoolRanges {
 public:
  PoolRanges(const Replay& state, int device) {
    state.for_each_heap(device, [&](uint16_t, const trace::Heap&, const HeapState& heap) {
      for (const auto& [address, segment] : heap.segments()) ends_[address] = address + segment.size;
    });
  }

  bool backs_pool(const trace::Heap& heap, uint64_t address, const Block& block) const {
    if (is_pool(heap) || heap.memory() == trace::ARRAY || heap.memory() == trace::GRAPH) return false;
    if (heap.memory() == trace::VIRTUAL) address = block.mapped_at;
    const auto after = ends_.upper_bound(address);
    return after != ends_.begin() && address < std::prev(after)->second;
  }

 private:
  std::map<uint64_t, uint64_t> ends_;
};

void add_row(Ledger& ledger, RowKind kind, Message name, uint64_t bytes) {
  ledger.rows.push_back({kind, std::move(name), static_cast<int64_t>(bytes)});
}

struct PoolBytes {
  uint64_t tensors = 0;
  uint64_t rounding = 0;
  uint64_t waiting = 0;
};

// The first framework's rows have the plain names.
void add_pool_rows(Ledger& ledger, const Catalog& catalog, const MemoryState& device,
                   const std::map<uint16_t, PoolBytes>& by_heap) {
  std::vector<std::string> frameworks;
  for (const PoolReport& pool : device.pools) {
    if (std::ranges::count(frameworks, pool.framework) == 0) frameworks.push_back(pool.framework);
  }
  std::ranges::stable_partition(frameworks, [](const std::string& name) { return !uses_bfc(name); });
  for (const std::string& framework : frameworks) {
    PoolBytes sum;
    for (const auto& [heap, bytes] : by_heap) {
      if (catalog.heaps[heap].framework() != framework) continue;
      sum = {sum.tensors + bytes.tensors, sum.rounding + bytes.rounding, sum.waiting + bytes.waiting};
    }
    uint64_t reserved = 0;
    uint64_t unmapped = 0;
    for (const PoolReport& pool : device.pools) {
      if (pool.framework != framework) continue;
      reserved += pool.current.reserved;
      unmapped += pool.asleep.reserved;
    }
    const uint64_t used = sum.tensors + sum.rounding + sum.waiting + unmapped;
    const std::string_view title = framework == frameworks.front() ? "" : title_of(framework);
    const auto add = [&](RowKind kind, const Message& name, uint64_t bytes) {
      ledger.rows.push_back(
          {kind, title.empty() ? name : Message("row.of_pool", name, title), static_cast<int64_t>(bytes), framework});
    };
    add(RowKind::kLiveTensors, "row.tensors", sum.tensors);
    add(RowKind::kRounding, "row.rounding", sum.rounding);
    add(RowKind::kWaiting, "row.waiting", sum.waiting);
    add(RowKind::kHoles, "row.holes", reserved - std::min(reserved, used));
    if (unmapped == 0) continue;
    add(RowKind::kUnmapped, "row.asleep", unmapped);
    add(RowKind::kUnmapped, "row.unmapped", -unmapped);
  }
}

void add_block_rows(Ledger& ledger, const Replay& state, const Catalog& catalog, Stacks& stacks,
                    const MemoryState& report) {
  const int device = report.device;
  std::map<uint16_t, PoolBytes> pools;
  std::map<std::string, uint64_t> libraries;
  const std::vector<LiveBlock> blocks = live_blocks(state, device);
  std::vector<uint32_t> sites;
  for (const LiveBlock& live : blocks) {
    if (!is_pool(catalog.heaps[live.heap])) sites.push_back(live.block.site);
  }
  stacks.prepare(sites);
  for (const auto& [id, address, block] : blocks) {
    const trace::Heap& heap = catalog.heaps[id];
    if (!is_pool(heap)) {
      if (takes_capacity(heap))
        libraries[heap.memory() == trace::GRAPH ? "" : stacks[block.site].library] += block.size;
    } else if (block.waiting) {
      pools[id].waiting += block.size;
    } else {
      pools[id].tensors += block.requested;
      pools[id].rounding += block.size - block.requested;
    }
  }

  add_pool_rows(ledger, catalog, report, pools);
  std::vector<std::pair<std::string, uint64_t>> by_size(libraries.begin(), libraries.end());
  std::ranges::stable_sort(by_size, std::greater(), [](const auto& library) { return library.second; });
  for (const auto& [name, bytes] : by_size) {
    add_row(ledger, RowKind::kLibrary, name.empty() ? "row.graphs" : Message("input.text", name), bytes);
    ledger.rows.back().library = name;
  }

  uint64_t padding = 0;
  uint64_t cached = 0;
  state.for_each_heap(device, [&](uint16_t id, const trace::Heap& definition, const HeapState& heap) {
    const uint64_t spare = less(state.footprint(id), heap.totals().allocated);
    if (!is_pool(definition)) (definition.memory() == trace::STREAM_ORDERED ? cached : padding) += spare;
  });
  if (padding != 0) add_row(ledger, RowKind::kDriverCache, "row.driver_rounding", padding);
  if (cached != 0) add_row(ledger, RowKind::kDriverCache, "row.driver_cache", cached);
}

// The driver's free figure leaves it out, and the kernel's available figure does not.
uint64_t page_cache(const MemoryState& device, uint64_t free) {
  const HostLimits host = device.host_limits.value_or(HostLimits{});
  if (!host.total || !host.available) return 0;
  const bool same_memory =
      std::max(*host.total, device.total_bytes) / 20 * 19 <= std::min(*host.total, device.total_bytes);
  return same_memory && *host.available > free + kDriverSlack ? *host.available - free : 0;
}

}  // namespace

std::vector<LiveBlock> live_blocks(const Replay& state, int device) {
  const PoolRanges pools(state, device);
  const UnmappedRanges unmapped(state, device);
  std::vector<LiveBlock> blocks;
  state.for_each_heap(device, [&](uint16_t id, const trace::Heap& definition, const HeapState& heap) {
    for (auto [address, block] : heap.blocks()) {
      if (const uint64_t asleep = unmapped.bytes_in(id, address, block.size)) {
        block.size -= asleep;
        block.requested = std::min(block.requested, block.size);
        if (block.size == 0) continue;
      }
      if (!pools.backs_pool(definition, address, block)) blocks.push_back({id, address, block});
    }
  });
  return blocks;
}

Ledger build_ledger(const Replay& state, const Catalog& catalog, Stacks& stacks, const MemoryState& device,
                    const std::optional<Occupancy>& occupancy) {
  Ledger ledger;
  add_block_rows(ledger, state, catalog, stacks, device);
  const char* context = catalog.process.missed_driver_blocks() ? "row.context.earlier"
                        : device.managed_bytes != 0            ? "row.context.managed"
                                                               : "row.context";
  if (device.device != kHost) close_ledger(ledger, device, occupancy, context, state.device(kHost).tracked());
  return ledger;
}

std::optional<int64_t> Ledger::bytes(RowKind kind, std::string_view framework) const {
  std::optional<int64_t> sum;
  for (const LedgerRow& row : rows) {
    if (row.kind == kind && (framework.empty() || row.framework == framework)) sum = sum.value_or(0) + row.bytes;
  }
  return sum;
}

uint64_t ledger_sum(const Ledger& ledger) {
  uint64_t sum = 0;
  for (const LedgerRow& row : ledger.rows) sum += row.bytes;
  return sum;
}

void close_ledger(Ledger& ledger, const MemoryState& device, const std::optional<Occupancy>& occupancy,
                  const Message& context, uint64_t pinned) {
  // Whatever cannot be placed stays in `rest`, so that the rows add up.
  uint64_t rest = device.total_bytes - ledger_sum(ledger);
  const auto take = [&](uint64_t wanted) {
    const uint64_t bytes = static_cast<int64_t>(rest) > 0 ? std::min(wanted, rest) : 0;
    rest -= bytes;
    return bytes;
  };
  const auto room = static_cast<int64_t>(rest - (occupancy ? occupancy->untracked : 0));
  const uint64_t free = occupancy && room > 0 ? room : 0;
  rest -= free;

  if (device.integrated) {
    // Nothing tells the job's ordinary heap, its context and other processes apart there.
    add_row(ledger, RowKind::kSharedHost, "row.pinned", take(pinned));
    if (device.managed_bytes != 0) add_row(ledger, RowKind::kSharedHost, "row.managed", take(device.managed_bytes));
    if (const uint64_t cache = page_cache(device, free))
      add_row(ledger, RowKind::kPageCache, "row.page_cache", take(cache));
    ledger.unknown = {Message("row.context"), Message("row.host")};
  } else if (occupancy && occupancy->others) {
    ledger.unknown.clear();
    if (occupancy->context) {
      add_row(ledger, RowKind::kContext, context, take(*occupancy->context));
    } else {
      ledger.unknown.emplace_back(context);
    }
    add_row(ledger, RowKind::kOtherProcesses, "row.others", take(*occupancy->others));
    ledger.neighbours = occupancy->neighbours;
    ledger.lists_this_pid = occupancy->lists_this_pid;
    ledger.has_unlisted = occupancy->has_unlisted;
    if (ledger.has_unlisted) ledger.unknown.emplace_back("row.unlisted");
  } else {
    ledger.unknown = {Message(context), Message("row.others")};
  }
  if (occupancy) {
    add_row(ledger, RowKind::kFree, "row.free", free);
    ledger.sample_offset_us = occupancy->sample_offset_us;
    if (!device.integrated) ledger.quota_left = occupancy->quota_left;
  } else {
    ledger.unknown.emplace_back("row.free");
  }
  if (device.total_bytes != 0) {
    add_row(ledger, RowKind::kUnexplained, "row.unexplained", rest);
  } else {
    ledger.unknown.emplace_back("row.capacity");
  }
}

}  // namespace whyoom
