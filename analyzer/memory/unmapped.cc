#include "analyzer/memory/unmapped.h"

namespace whyoom {

UnmappedRanges::UnmappedRanges(const Replay& state, int device) {
  if (!state.device(device).can_unmap) return;
  std::vector<const HeapState*> drivers;
  state.for_each_heap(device, [&](uint16_t, const trace::Heap& definition, const HeapState& heap) {
    if (!is_pool(definition)) drivers.push_back(&heap);
  });
  state.for_each_heap(device, [&](uint16_t id, const trace::Heap& definition, const HeapState& heap) {
    if (is_pool(definition)) by_heap_[id] = unbacked_parts(heap, drivers).segments();
  });
}

uint64_t UnmappedRanges::bytes_in(uint16_t heap, uint64_t address, uint64_t size) const {
  const auto found = by_heap_.find(heap);
  if (found == by_heap_.end()) return 0;
  const std::map<uint64_t, Segment>& ranges = found->second;
  auto range = ranges.upper_bound(address);
  if (range != ranges.begin()) --range;
  uint64_t bytes = 0;
  for (; range != ranges.end() && range->first < address + size; ++range) {
    const uint64_t begin = std::max(address, range->first);
    bytes += std::max(std::min(address + size, range->first + range->second.size), begin) - begin;
  }
  return bytes;
}

}  // namespace whyoom
