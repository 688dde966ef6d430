#include "trace_format/live_table.h"

#include <algorithm>

namespace whyoom {

void HeapState::apply(const Event& event) {
  switch (event.kind) {
    case EventKind::ALLOC: {
      const Block block{event.requested, event.size, event.time, 0, event.site, event.tensor, event.lane, event.thread};
      auto [entry, inserted] = blocks_.try_emplace(event.address, block);
      if (!inserted) {
        forget(entry->second);
        entry.value() = block;
      }
      totals_.requested += event.requested;
      totals_.allocated += event.size;
      break;
    }
    case EventKind::FREE:
      if (const auto entry = blocks_.find(event.address); entry != blocks_.end()) {
        forget(entry->second);
        blocks_.erase(event.address);  // erasing by iterator would scan for the next entry
      }
      break;
    case EventKind::FREE_REQUESTED:
      if (auto entry = blocks_.find(event.address); entry != blocks_.end() && !entry->second.waiting) {
        entry.value().waiting = true;
        totals_.allocated -= entry->second.size;
      }
      break;
    case EventKind::SEGMENT_ALLOC:
    case EventKind::SEGMENT_MAP:
      add_segment(event);
      break;
    case EventKind::SEGMENT_FREE:
    case EventKind::SEGMENT_UNMAP:
      remove_range(event.address, event.address + event.size);
      break;
    case EventKind::RESERVE:
      totals_.reserved = event.size;
      break;
    case EventKind::MAP:
      if (auto entry = blocks_.find(event.address); entry != blocks_.end()) entry.value().mapped_at = event.requested;
      break;
    case EventKind::NO_EVENT:
      break;
  }
}

void HeapState::clear() {
  blocks_.clear();
  segments_.clear();
  totals_ = {};
}

void HeapState::forget(const Block& block) {
  totals_.requested -= block.requested;
  if (!block.waiting) totals_.allocated -= block.size;
}

void HeapState::add_segment(const Event& event) {
  if (event.address + event.size <= event.address) return;
  remove_range(event.address, event.address + event.size);
  totals_.reserved += event.size;
  const Segment added{event.size, event.lane, event.kind == EventKind::SEGMENT_MAP};
  const auto entry = segments_.insert_or_assign(event.address, added).first;
  const auto join_next = [&](auto left) {
    const auto right = std::next(left);
    if (right == segments_.end() || left->first + left->second.size != right->first) return;
    if (!left->second.expandable || !right->second.expandable || left->second.lane != right->second.lane) return;
    left->second.size += right->second.size;
    segments_.erase(right);
  };
  join_next(entry);
  if (entry != segments_.begin()) join_next(std::prev(entry));
}

void HeapState::remove_range(uint64_t begin, uint64_t end) {
  if (end <= begin) return;
  auto entry = segments_.upper_bound(begin);
  if (entry != segments_.begin()) --entry;
  while (entry != segments_.end() && entry->first < end) {
    const auto [start, segment] = *entry;
    const uint64_t stop = start + segment.size;
    if (stop <= begin) {
      ++entry;
      continue;
    }
    entry = segments_.erase(entry);
    totals_.reserved -= std::min(stop, end) - std::max(start, begin);
    if (start < begin) segments_[start] = {begin - start, segment.lane, segment.expandable};
    if (stop > end) segments_[end] = {stop - end, segment.lane, segment.expandable};
  }
}

void HeapState::describe(uint16_t heap, std::vector<Event>& events) const {
  for (const auto& [address, segment] : segments_) {
    events.push_back({.kind = segment.expandable ? EventKind::SEGMENT_MAP : EventKind::SEGMENT_ALLOC,
                      .heap = heap,
                      .lane = segment.lane,
                      .address = address,
                      .size = segment.size});
  }
  if (segments_.empty() && totals_.reserved != 0) {
    events.push_back({.kind = EventKind::RESERVE, .heap = heap, .size = totals_.reserved});
  }
  // Oldest first: it compresses better, and filling a hash table in another one's bucket order is quadratic.
  std::vector<std::pair<uint64_t, Block>> sorted(blocks_.begin(), blocks_.end());
  std::ranges::sort(sorted, {}, [](const auto& entry) { return std::pair(entry.second.time, entry.first); });
  for (const auto& [address, block] : sorted) {
    Event event{EventKind::ALLOC, heap,       block.site, block.tensor,    block.lane,
                block.thread,     block.time, address,    block.requested, block.size};
    events.push_back(event);
    event = {.kind = EventKind::FREE_REQUESTED, .heap = heap, .time = block.time, .address = address};
    if (block.waiting) events.push_back(event);
    event.kind = EventKind::MAP;
    event.requested = event.size = block.mapped_at;
    if (block.mapped_at != 0) events.push_back(event);
  }
}

uint64_t LiveTable::block_count() const {
  uint64_t count = 0;
  for (const HeapState& heap : heaps_) count += heap.blocks().size();
  return count;
}

std::vector<Event> LiveTable::checkpoint() const {
  std::vector<Event> events;
  for (size_t heap = 0; heap < heaps_.size(); ++heap) heaps_[heap].describe(heap, events);
  return events;
}

}  // namespace whyoom
