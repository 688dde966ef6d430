#include "analyzer/replay.h"

#include <algorithm>

#include "analyzer/units.h"

namespace whyoom {
namespace {

// The driver packs blocks of up to 1 MiB into shared pages, and gives larger ones whole pages.
constexpr uint64_t kPage = 2 * kMiB;
constexpr uint64_t kLargestPacked = kMiB;

void add_change(Usage& usage, const Totals& change, const Event& event, Position after) {
  usage.current.requested += change.requested;
  usage.current.allocated += change.allocated;
  usage.current.reserved += change.reserved;
  if (!has_details(event.kind)) return;
  usage.seen = true;
  usage.peak.allocated = std::max(usage.peak.allocated, usage.current.allocated);
  usage.peak.reserved = std::max(usage.peak.reserved, usage.current.reserved);
  if (usage.current.requested > usage.peak.requested) {
    usage.peak.requested = usage.current.requested;
    usage.peak_position = after;
    usage.peak_time = event.time;
  }
}

}  // namespace

Replay::Account& Replay::account_of(uint16_t heap) {
  if (heap >= accounts_.size()) accounts_.resize(heap + 1);
  Account& account = accounts_[heap];
  if (account.backing != Backing::kUnresolved) return account;

  const trace::Heap& definition = catalog_->heaps[heap];
  if (heap == 0 || definition.id() != heap) throw InputError("damaged: an event names a heap that is not defined");
  DeviceUsage& device = devices_[definition.device()];
  const trace::Memory memory = definition.memory();
  account.usage = is_pool(definition)         ? &device.pool
                  : memory == trace::MANAGED  ? &device.managed
                  : memory == trace::IMPORTED ? &device.imported
                                              : &device.driver;
  if (is_pool(definition) && is_driver(definition)) account.second_usage = &device.driver;
  account.backing = !is_driver(definition)    ? Backing::kSegments
                    : memory == trace::DEVICE ? Backing::kPages
                                              : Backing::kBlocks;
  return account;
}

void Replay::count_pages(Account& account, const HeapState& heap, const Event& event) {
  if (event.kind != EventKind::ALLOC && event.kind != EventKind::FREE) return;
  const uint64_t page = event.address / kPage;
  if (const auto old = heap.blocks().find(event.address); old != heap.blocks().end()) {
    if (old->second.size > kLargestPacked) {
      account.footprint -= round_up(old->second.size, kPage);
    } else if (--account.blocks_in_page[page] == 0) {
      account.blocks_in_page.erase(page);
      account.footprint -= kPage;
    }
  }
  if (event.kind == EventKind::FREE) return;
  if (event.size > kLargestPacked) {
    account.footprint += round_up(event.size, kPage);
  } else if (account.blocks_in_page[page]++ == 0) {
    account.footprint += kPage;
  }
}

void Replay::apply(const Event& event, Position after) {
  Account& account = account_of(event.heap);
  HeapState& heap = table_[event.heap];
  const Totals before{heap.totals().requested, heap.totals().allocated, account.footprint};
  if (account.backing == Backing::kPages) count_pages(account, heap, event);
  heap.apply(event);
  const Totals& now = heap.totals();
  if (account.backing == Backing::kSegments) account.footprint = now.reserved;
  if (account.backing == Backing::kBlocks) account.footprint = std::max(now.reserved, now.allocated);

  const Totals change{now.requested - before.requested, now.allocated - before.allocated,
                      account.footprint - before.reserved};
  for (Usage* usage : {account.usage, account.second_usage}) {
    if (usage == nullptr) break;
    add_change(*usage, change, event, after);
    usage->allocations += event.kind == EventKind::ALLOC && !loading_;
  }
}

void Replay::load_checkpoint(const trace::Events& checkpoint, Position position) {
  table_ = {};
  accounts_.clear();
  for (auto& [ordinal, device] : devices_) {
    for (Usage* usage : {&device.pool, &device.driver, &device.managed, &device.imported}) usage->current = {};
  }
  loading_ = true;
  for_each_event(checkpoint, [&](const Event& event) {
    apply(event, position);
    return true;
  });
  loading_ = false;
}

const DeviceUsage& Replay::device(int ordinal) const {
  static const DeviceUsage unused;
  const auto found = devices_.find(ordinal);
  return found != devices_.end() ? found->second : unused;
}

Replay replay_to(const TraceFile& file, const Catalog& catalog, const std::vector<size_t>& checkpoints,
                 Position position) {
  const auto later = std::ranges::upper_bound(checkpoints, position.chunk);
  Replay replay(catalog);
  trace::Chunk chunk;
  Position at{later == checkpoints.begin() ? 0 : *(later - 1), 0};
  for (; at.chunk <= position.chunk && at.chunk < file.chunk_count(); at = {at.chunk + 1, 0}) {
    file.read_chunk(at.chunk, chunk);
    if (chunk.has_checkpoint()) replay.load_checkpoint(chunk.checkpoint(), at);
    for_each_event(chunk.events(), [&](const Event& event) {
      if (at == position) return false;
      ++at.events;
      replay.apply(event, at);
      return true;
    });
  }
  return replay;
}

}  // namespace whyoom
