#include "analyzer/store/process_peak.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace whyoom {
namespace {

constexpr size_t kLongestQueue = 1 << 14;  // an expandable segment takes thousands of pages at once

}  // namespace

void ProcessPeaks::Sum::add(const Change& change) {
  beside += change.claimed ? 0 : change.bytes;
  if (beside + change.pool > peak) std::tie(peak, moment) = std::pair(beside + change.pool, change.moment);
  if (change.pool > pool_peak) std::tie(pool_peak, at_pool_peak) = std::pair(change.pool, beside + change.pool);
}

const ProcessPeaks::Heap& ProcessPeaks::add_heap(uint16_t id) {
  const trace::Heap& definition = catalog_.heaps[id];
  Device& device = devices_[definition.device()];
  device.ordinal = definition.device();
  heaps_.resize(std::max<size_t>(heaps_.size(), id + 1));
  return heaps_[id] = {&device, is_pool(definition), !is_pool(definition) && takes_capacity(definition)};
}

void ProcessPeaks::push(Device& device, Change change) {
  change.pool = state_.device(device.ordinal).pool.current.requested;
  device.changes.push_back(change);
  if (device.changes.size() <= kLongestQueue) return;
  device.sum.add(device.changes.front());
  device.changes.pop_front();
}

void ProcessPeaks::confirm(Device& device) {
  for (const Change& change : std::exchange(device.unconfirmed, {})) push(device, change);
}

void ProcessPeaks::claim(Device& device, uint64_t start, uint64_t size) {
  uint64_t covered = 0;
  std::set<BlockId> freed;
  for (Change& change : std::views::reverse(device.changes)) {
    if (covered >= size) return;
    if (change.bytes < 0) freed.insert(change.block);
    if (change.start == 0 || change.start - start >= size || freed.contains(change.block)) continue;
    change.claimed = true;
    device.claimed.insert(change.block);
    covered += change.bytes;
  }
}

bool ProcessPeaks::is_in_segment(int device, uint64_t address) const {
  bool found = false;
  state_.for_each_heap(device, [&](uint16_t, const trace::Heap&, const HeapState& heap) {
    found |= heap.segment_holding(address) != nullptr;
  });
  return found;
}

void ProcessPeaks::on_backing(const Event& event, Position after) {
  const Heap& found = heap(event.heap);
  Device& device = *found.device;
  confirm(device);
  const BlockId id{event.heap, event.address};
  if (event.kind == EventKind::SEGMENT_ALLOC || event.kind == EventKind::SEGMENT_MAP) {
    claim(device, event.address, event.size);
  } else if (found.counts && event.kind == EventKind::MAP) {
    const auto recent = std::views::reverse(device.changes);
    const auto made = std::ranges::find(recent, id, &Change::block);
    if (made == recent.end() || made->bytes <= 0) return;
    made->start = event.requested;
    // A pool that wakes from sleep maps new memory beneath its old segments.
    if (is_in_segment(device.ordinal, made->start)) claim(device, made->start, 1);
  } else if (found.counts && (event.kind == EventKind::ALLOC || event.kind == EventKind::FREE)) {
    if (const Block* old = state_.table().find(event.heap, event.address)) {
      device.driver_bytes -= old->requested;
      const bool claimed = device.claimed.erase(id) != 0;
      push(device, {id, 0, -static_cast<int64_t>(old->requested), claimed, 0, {after, event.time}});
    }
    if (event.kind == EventKind::FREE) return;
    device.driver_bytes += event.requested;
    push(device, {id, event.address, static_cast<int64_t>(event.requested), false, 0, {after, event.time}});
  }
}

void ProcessPeaks::on_checkpoint(Position start) {
  for (const auto& [ordinal, usage] : state_.devices()) {
    std::vector<std::pair<BlockId, Block>> blocks;
    uint64_t bytes = 0;
    uint64_t pool_time = 0;
    state_.for_each_heap(ordinal, [&](uint16_t id, const trace::Heap&, const HeapState& state) {
      for (const auto& [address, block] : state.blocks()) {
        if (heap(id).is_pool) pool_time = std::max(pool_time, block.time);
        if (!heap(id).counts) continue;
        blocks.push_back({{id, address}, block});
        bytes += block.requested;
      }
    });
    Device& device = devices_[ordinal];
    device.ordinal = ordinal;
    if (std::exchange(device.driver_bytes, bytes) != bytes || !device.unconfirmed.empty()) {
      // Events are missing, so the count starts again from these blocks.
      for (const Change& change : std::exchange(device.changes, {})) device.sum.add(change);
      device.sum.beside = 0;
      device.claimed.clear();
      device.unconfirmed.clear();
      for (const auto& [id, block] : blocks) {
        const uint64_t address = block.mapped_at != 0 ? block.mapped_at : id.second;
        if (is_in_segment(ordinal, address)) {
          device.claimed.insert(id);
        } else if (block.time < pool_time) {
          device.sum.beside += block.requested;
        } else {
          device.unconfirmed.push_back(
              {id, address, static_cast<int64_t>(block.requested), false, 0, {start, block.time}});
        }
      }
    }
    push(device, {.moment = {start, pool_time}});
  }
}

std::pair<Totals, std::optional<Moment>> ProcessPeaks::result(int ordinal) const {
  const DeviceUsage& usage = state_.device(ordinal);
  Totals peak{usage.main().peak.requested, 0, std::max(usage.pool.peak.reserved, usage.driver.peak.reserved)};
  const Usage& fullest = usage.fullest();
  std::optional<Moment> moment = only_if(fullest.peak.requested != 0, Moment{fullest.peak_position, fullest.peak_time});
  const auto device = devices_.find(ordinal);
  if (!usage.pool.seen || device == devices_.end()) return {peak, moment};
  Sum sum = device->second.sum;
  for (const Change& change : device->second.changes) sum.add(change);
  peak.requested = std::max(peak.requested, sum.peak);
  return {peak, sum.peak - sum.at_pool_peak > sum.peak / 50 ? sum.moment : moment};
}

}  // namespace whyoom
