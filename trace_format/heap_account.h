// What a heap takes from its card, and which of the device's layers that counts towards.
#pragma once

#include <algorithm>
#include <span>

#include "trace_format/live_table.h"

namespace whyoom {

using wire::Layer;

class HeapAccount {
 public:
  HeapAccount(Memory memory, bool is_pool);

  // Applies `event` to `heap`. Returns the change in its totals, modulo 2^64, with the footprint as `reserved`.
  Totals apply(HeapState& heap, const Event& event) {
    const Totals before{heap.totals().requested, heap.totals().allocated, footprint_};
    if (backing_ == Backing::kPages) count_pages(heap, event);
    heap.apply(event);
    const Totals& now = heap.totals();
    if (backing_ == Backing::kSegments) footprint_ = now.reserved;
    if (backing_ == Backing::kBlocks) footprint_ = std::max(now.reserved, now.allocated);
    return {now.requested - before.requested, now.allocated - before.allocated, footprint_ - before.reserved};
  }

  // What the heap holds from the card, which its blocks' sizes may understate.
  uint64_t footprint() const { return footprint_; }
  Layer layer() const { return layer_; }
  // With the cudaMallocAsync backend, a framework's pool is the driver's too.
  bool also_driver() const { return layer_ == Layer::POOL_LAYER && backing_ == Backing::kBlocks; }

 private:
  enum class Backing : uint8_t { kSegments, kPages, kBlocks };

  void count_pages(const HeapState& heap, const Event& event);

  Layer layer_ = Layer::DRIVER_LAYER;
  Backing backing_ = Backing::kBlocks;
  uint64_t footprint_ = 0;
  WordMap<uint32_t> blocks_in_page_;
};

// The parts of a pool's segments that lie in no block of `drivers`: those from before an attach, and unmapped ones.
HeapState unbacked_parts(const HeapState& pool, std::span<const HeapState* const> drivers);
uint64_t unbacked_bytes(std::span<const HeapState* const> pools, std::span<const HeapState* const> drivers);

// What the recorded calls hold of a card. Where the driver layer is whole and has virtual memory, a pool's segments
// may be unmapped, and only that layer counts.
inline uint64_t tracked_bytes(uint64_t pool_reserved, uint64_t driver_reserved, uint64_t from_before_attach,
                              bool can_unmap) {
  return can_unmap ? driver_reserved : std::max(pool_reserved, driver_reserved + from_before_attach);
}

}  // namespace whyoom
