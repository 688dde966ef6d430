#include "importers/snapshot/pool_replay.h"

#include <algorithm>

namespace whyoom::importers::snapshot {
namespace {}  // namespace

PoolReplay::PoolReplay(const Contents& contents, int device, OpeningState opening, Origins& origins,
                       TraceBuilder& builder)
    : contents_(contents),
      pool_(contents.pools.at(device)),
      device_(device),
      origins_(origins),
      builder_(builder),
      heap_(builder.heap(device, device == kHost ? trace::PINNED : trace::DEVICE, "pytorch")),
      opening_(std::move(opening)),
      history_(pool_.history),
      sizes_(contents, device == kHost) {}

void PoolReplay::add(Event event) {
  event.heap = heap_;
  if (event.kind == EventKind::ALLOC) requests_[event.address] = event.requested;
  if (event.kind == EventKind::FREE) requests_.erase(event.address);
  sizes_.on_event(event);
  builder_.add(event);
}

uint32_t PoolReplay::lane_at(uint64_t address, uint32_t origin) {
  const Segment* segment = sizes_.segments().segment_holding(address);
  return segment != nullptr ? segment->lane : origins_.lane(origin);
}

void PoolReplay::add_segment(const ListedSegment& segment, uint64_t time) {
  add({.kind = segment.expandable ? EventKind::SEGMENT_MAP : EventKind::SEGMENT_ALLOC,
       .lane = origins_.lane(segment.origin),
       .time = time,
       .address = segment.address,
       .requested = segment.size,
       .size = segment.size});
}

void PoolReplay::add_block(const ListedBlock& block, uint32_t site, uint64_t time) {
  add({.kind = EventKind::ALLOC,
       .site = site,
       .lane = lane_at(block.address, block.origin),
       .time = time,
       .address = block.address,
       .requested = block.requested,
       .size = block.size != 0 ? block.size : sizes_.size_at(block.address, block.requested)});
  if (block.waiting) add({.kind = EventKind::FREE_REQUESTED, .time = time, .address = block.address});
}

void PoolReplay::open() {
  for (const ListedSegment& segment : opening_.segments) add_segment(segment, 0);
  // From the top down, because a block's size depends on where the next one starts.
  std::vector<ListedBlock> blocks = opening_.blocks;
  std::ranges::sort(blocks, std::greater(), &ListedBlock::address);
  const uint32_t forgotten_site = builder_.placeholder_site("before the history");
  for (const ListedBlock& block : blocks) {
    const bool forgotten = !history_.empty() && contents_.store.list(contents_.origins[block.origin].frames).empty();
    add_block(block, forgotten ? forgotten_site : origins_.site(block.origin), 0);
  }
}

void PoolReplay::step(uint64_t time) {
  const size_t place = place_++;
  const Entry& entry = contents_.entry(history_[place]);
  switch (entry.kind) {
    case EventKind::NO_EVENT:
      if (entry.refusal) add_refusal(entry, time);
      return;
    case EventKind::ALLOC: {
      const auto survivor = opening_.survivors.find(entry.address);
      const bool listed = survivor != opening_.survivors.end() && survivor->second.first == place;
      rounds_differently_ |= listed && survivor->second.second != sizes_.size_at(entry.address, entry.size);
      return add_block({entry.address, entry.size, listed ? survivor->second.second : 0, entry.origin},
                       origins_.site(entry.origin, entry.unix_us), time);
    }
    case EventKind::FREE_REQUESTED: {
      // Most frees complete at once, and then one event says both.
      const Entry& next = done() ? entry : contents_.entry(history_[place_]);
      if (next.kind == EventKind::FREE && next.address == entry.address) return;
      return add(
          {.kind = opening_.requests_free ? EventKind::FREE : entry.kind, .time = time, .address = entry.address});
    }
    case EventKind::FREE:
      return add({.kind = entry.kind, .time = time, .address = entry.address});
    default: {
      const auto listed = opening_.segment_origins.find(place);
      const bool grows = entry.kind == EventKind::SEGMENT_ALLOC || entry.kind == EventKind::SEGMENT_MAP;
      return add({.kind = entry.kind,
                  .site = grows ? origins_.site(entry.origin, entry.unix_us) : 0,
                  .lane = origins_.lane(listed != opening_.segment_origins.end() ? listed->second : entry.origin),
                  .time = time,
                  .address = entry.address,
                  .requested = entry.size,
                  .size = entry.size});
    }
  }
}

void PoolReplay::add_refusal(const Entry& entry, uint64_t time) {
  if (device_ != kHost) {
    builder_.note(time, [&](trace::Note& note) {
      trace::Sample& sample = *note.mutable_sample();
      sample.set_device(device_);
      sample.set_free_bytes(entry.address);
      sample.set_settled(true);
      sample.set_has_context(true);
    });
  }
  builder_.note(time, [&](trace::Note& note) {
    trace::Refusal& refusal = *note.mutable_refusal();
    refusal.set_heap(heap_);
    refusal.set_requested(entry.size);
    refusal.set_growth(sizes_.growth_for(entry.size));
    refusal.set_site(origins_.site(entry.origin, entry.unix_us));
    refusal.set_lane(origins_.lane(entry.origin));
    refusal.set_error(kOutOfMemory);
  });
}

bool PoolReplay::reached_listed_state() const {
  uint64_t reserved = 0;
  for (const ListedSegment& segment : pool_.segments) reserved += segment.size;
  return reserved == sizes_.segments().totals().reserved && requests_.size() == pool_.blocks.size() &&
         std::ranges::all_of(pool_.blocks, [&](const ListedBlock& block) { return requests_.contains(block.address); });
}

}  // namespace whyoom::importers::snapshot
