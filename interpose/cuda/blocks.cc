#include "interpose/cuda/blocks.h"

#include <map>
#include <mutex>
#include <utility>

#include "recorder/devices/devices.h"
#include "recorder/session/session.h"
#include "trace_format/hash_map.h"

namespace whyoom::interpose {
namespace {

using Key = std::array<uint64_t, 2>;

struct ContextInfo {
  int device;
  bool primary;
};

// Events are recorded under the lock, so that they have the table's order.
struct Table {
  std::mutex mutex;
  TupleMap<2, DriverBlock> blocks;
  std::map<uint64_t, Mapping> mappings;
  std::map<CUcontext, ContextInfo> contexts;
  std::atomic<uint64_t> next_serial = 0;
};

Table& table() {
  static auto& instance = *new Table;
  return instance;
}

Key key_of(Space space, uint64_t address) { return {static_cast<uint64_t>(space), address}; }

void record_segment(const DriverBlock& block, EventKind kind) {
  if (block.segment_heap == 0) return;
  Event segment = block.allocation;
  segment.kind = kind;
  segment.heap = block.segment_heap;
  recorder::record(segment);
}

void record_allocation(const DriverBlock& block) {
  if (!block.recorded) return;
  recorder::record(block.allocation);
  record_segment(block, EventKind::SEGMENT_ALLOC);
}

void record_free(const DriverBlock& block, uint32_t site) {
  if (!block.recorded) return;
  record_segment(block, EventKind::SEGMENT_FREE);
  recorder::record(
      {.kind = EventKind::FREE, .heap = block.allocation.heap, .site = site, .address = block.allocation.address});
}

void record_mapping(const DriverBlock& block, uint64_t address) {
  Event event{.kind = EventKind::MAP, .heap = block.allocation.heap, .address = block.allocation.address};
  event.requested = event.size = address;
  recorder::record(event);
}

void release_locked(const Key& key, uint32_t site, Undo& undo) {
  auto entry = table().blocks.find(key);
  if (entry == table().blocks.end()) return;
  undo.blocks.push_back(entry->second);
  if (--entry.value().references > 0) return;
  record_free(entry->second, site);
  table().blocks.erase(key);
}

void note_context(CUcontext context, int device, bool destroyed, uint32_t site) {
  recorder::observe(wire::Note::context, [&](Fields& fields) {
    fields.add_int32(wire::Context::device, device);
    fields.add_uint64(wire::Context::handle, reinterpret_cast<uint64_t>(context));
    fields.add_bool(wire::Context::destroyed, destroyed);
    fields.add_uint32(wire::Context::site, site);
  });
}

template <class Predicate>
void free_older_blocks(uint64_t serial, uint32_t site, const Predicate& belongs) {
  std::map<uint64_t, Key> doomed;
  for (const auto& [key, block] : table().blocks) {
    if (block.context != nullptr && block.serial < serial && belongs(block)) doomed.emplace(block.serial, key);
  }
  for (const auto& [order, key] : doomed) {
    record_free(table().blocks.at(key), site);
    table().blocks.erase(key);
  }
}

void forget_context(CUcontext context, uint32_t site) {
  const auto known = table().contexts.extract(context);
  if (!known) return;
  if (!known.mapped().primary) recorder::count_context(known.mapped().device, -1);
  note_context(context, known.mapped().device, true, site);
}

}  // namespace

void add_block(DriverBlock block) {
  const std::lock_guard lock(table().mutex);
  block.serial = table().next_serial++;
  auto [entry, added] = table().blocks.try_emplace(key_of(block.space, block.allocation.address), block);
  if (!added) {
    record_free(entry->second, 0);  // its context is being destroyed on another thread
    entry.value() = block;
  }
  record_allocation(block);
}

bool retain_block(Space space, uint64_t address) {
  const std::lock_guard lock(table().mutex);
  auto entry = table().blocks.find(key_of(space, address));
  if (entry == table().blocks.end()) return false;
  ++entry.value().references;
  return true;
}

void release_block(Space space, uint64_t address, uint32_t site, Undo& undo) {
  const std::lock_guard lock(table().mutex);
  release_locked(key_of(space, address), site, undo);
}

void add_mapping(const Mapping& mapping) {
  const std::lock_guard lock(table().mutex);
  auto entry = table().blocks.find(key_of(Space::kHandle, mapping.handle));
  if (entry == table().blocks.end()) return;
  DriverBlock& block = entry.value();
  ++block.references;
  table().mappings[mapping.address] = mapping;
  if (!block.recorded) {
    block.recorded = true;
    block.allocation.requested = block.allocation.size = mapping.size;
    record_allocation(block);
  }
  record_mapping(block, mapping.address);
}

void remove_mappings(uint64_t address, uint64_t size, uint32_t site, Undo& undo) {
  const std::lock_guard lock(table().mutex);
  auto& mappings = table().mappings;
  for (auto entry = mappings.lower_bound(address); entry != mappings.end() && entry->first - address < size;) {
    const Key key = key_of(Space::kHandle, entry->second.handle);
    undo.mappings.push_back(entry->second);
    entry = mappings.erase(entry);
    release_locked(key, site, undo);
    if (const auto block = table().blocks.find(key); block != table().blocks.end()) record_mapping(block->second, 0);
  }
}

void restore(const Undo& undo) {
  const std::lock_guard lock(table().mutex);
  for (DriverBlock block : undo.blocks) {
    block.references = 0;
    auto [entry, added] = table().blocks.try_emplace(key_of(block.space, block.allocation.address), block);
    ++entry.value().references;
    if (added) record_allocation(block);
  }
  for (const Mapping& mapping : undo.mappings) {
    table().mappings[mapping.address] = mapping;
    const auto block = table().blocks.find(key_of(Space::kHandle, mapping.handle));
    if (block != table().blocks.end()) record_mapping(block->second, mapping.address);
  }
}

void forget_all_blocks() {
  const std::lock_guard lock(table().mutex);
  table().blocks.clear();
  table().mappings.clear();
  for (const auto& [context, info] : std::exchange(table().contexts, {})) {
    if (!info.primary) recorder::count_context(info.device, -1);
  }
}

uint64_t next_block_serial() { return table().next_serial; }

void add_context(CUcontext context, int device, bool primary, uint32_t site) {
  recorder::describe_device(device);
  const std::lock_guard lock(table().mutex);
  if (!table().contexts.try_emplace(context, ContextInfo{device, primary}).second) return;
  if (!primary) recorder::count_context(device, 1);
  note_context(context, device, false, site);
}

void remove_context(CUcontext context, uint64_t serial, uint32_t site) {
  const std::lock_guard lock(table().mutex);
  free_older_blocks(serial, site, [&](const DriverBlock& block) { return block.context == context; });
  forget_context(context, site);
}

void remove_primary_context(int device, uint64_t serial, uint32_t site) {
  const std::lock_guard lock(table().mutex);
  const auto& contexts = table().contexts;
  // The runtime can make a primary context without a call that we see.
  free_older_blocks(serial, site, [&](const DriverBlock& block) {
    const auto known = contexts.find(block.context);
    return block.context_device == device && (known == contexts.end() || known->second.primary);
  });
  for (const auto& [context, info] : contexts) {
    if (info.primary && info.device == device) return forget_context(context, site);
  }
}

}  // namespace whyoom::interpose
