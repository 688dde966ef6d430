#include "analyzer/phases/census.h"

namespace whyoom {

void Census::count(HeapCensus& heap, uint32_t index, const Event& event) {
  if (index >= heap.places.size()) heap.places.resize(index + 1);
  const Place& place = places_[index];
  PlaceCount& seen = heap.places[index];
  const uint64_t now = ++heap.allocations;
  if (seen.allocations++ == 0) std::tie(seen.first, seen.frees_at_first) = std::pair(now, heap.frees);
  seen.last = now;
  seen.frees_at_last = heap.frees;
  uint64_t& smallest = seen.smallest.like(places_.catalog(), event);
  smallest = std::min(smallest, event.requested);

  const bool by_run = place.compiled && runs_ != 0;
  if (by_run ? seen.last_run == runs_ : heap.previous_place == index) return;
  heap.previous_place = index;
  seen.last_run = runs_;
  const auto blocks = static_cast<int64_t>(heap.allocations - heap.frees);
  if (seen.visits++ != 0) {
    seen.climbs += blocks > seen.blocks_at_visit;
    seen.drops += blocks < seen.blocks_at_visit;
    const uint64_t gap = now - seen.last_visit;
    const size_t width = std::bit_width(gap);
    if (width >= seen.gaps.size()) seen.gaps.resize(width + 1);
    ++seen.gaps[width].count;
    seen.gaps[width].length += gap;
  }
  seen.last_visit = now;
  seen.blocks_at_visit = blocks;

  const bool backward = place.role == Role::kBackward && !place.graph_op;
  heap.backward_passes += backward && !heap.in_backward;
  heap.in_backward = backward;
  seen.rounds += seen.rounds == 0 || seen.last_round != heap.backward_passes;
  seen.last_round = heap.backward_passes;
}

const HeapCensus& Census::heap(uint16_t id) const {
  static const HeapCensus unused;
  return id < heaps_.size() ? heaps_[id] : unused;
}

Smallest Census::smallest_block(uint16_t id, uint32_t work) const {
  Smallest smallest;
  const std::vector<PlaceCount>& counts = heap(id).places;
  for (uint32_t place = 0; place < counts.size(); ++place) {
    if (places_[place].work != work) continue;
    std::ranges::transform(smallest.bytes, counts[place].smallest.bytes, smallest.bytes.begin(), std::ranges::min);
  }
  return smallest;
}

uint16_t Census::main_heap(int device) const {
  uint16_t main = 0;
  std::pair<bool, uint64_t> best;
  for (size_t id = 1; id < heaps_.size(); ++id) {
    const trace::Heap& heap = places_.catalog().heaps[id];
    const std::pair claim(is_pool(heap), heaps_[id].allocations);
    if (heap.device() != device || claim.second == 0 || claim <= best) continue;
    best = claim;
    main = id;
  }
  return main;
}

}  // namespace whyoom
