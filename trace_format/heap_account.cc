#include "trace_format/heap_account.h"

namespace whyoom {
namespace {

// The driver packs blocks of up to 1 MiB into shared pages, and gives larger ones whole pages.
constexpr uint64_t kPage = 2 << 20;
constexpr uint64_t kLargestPacked = 1 << 20;

}  // namespace

HeapAccount::HeapAccount(Memory memory, bool is_pool) {
  if (is_pool) {
    layer_ = Layer::POOL_LAYER;
    if (memory != Memory::STREAM_ORDERED) backing_ = Backing::kSegments;
  } else if (memory == Memory::DEVICE) {
    backing_ = Backing::kPages;
  } else if (memory == Memory::MANAGED) {
    layer_ = Layer::MANAGED_LAYER;
  } else if (memory == Memory::IMPORTED) {
    layer_ = Layer::IMPORTED_LAYER;
  }
}

void HeapAccount::count_pages(const HeapState& heap, const Event& event) {
  if (event.kind != EventKind::ALLOC && event.kind != EventKind::FREE) return;
  const uint64_t page = event.address / kPage;
  if (const auto old = heap.blocks().find(event.address); old != heap.blocks().end()) {
    if (old->second.size > kLargestPacked) {
      footprint_ -= round_up(old->second.size, kPage);
    } else if (--blocks_in_page_[page] == 0) {
      blocks_in_page_.erase(page);
      footprint_ -= kPage;
    }
  }
  if (event.kind == EventKind::FREE) return;
  if (event.size > kLargestPacked) {
    footprint_ += round_up(event.size, kPage);
  } else if (blocks_in_page_[page]++ == 0) {
    footprint_ += kPage;
  }
}

HeapState unbacked_parts(const HeapState& pool, std::span<const HeapState* const> drivers) {
  HeapState rest;
  for (const auto& [address, segment] : pool.segments()) {
    rest.apply({.kind = EventKind::SEGMENT_ALLOC, .address = address, .size = segment.size});
  }
  for (const HeapState* driver : drivers) {
    for (const auto& [address, block] : driver->blocks()) {
      const uint64_t start = block.mapped_at != 0 ? block.mapped_at : address;
      rest.apply({.kind = EventKind::SEGMENT_FREE, .address = start, .size = block.size});
    }
  }
  return rest;
}

uint64_t unbacked_bytes(std::span<const HeapState* const> pools, std::span<const HeapState* const> drivers) {
  uint64_t bytes = 0;
  for (const HeapState* pool : pools) bytes += unbacked_parts(*pool, drivers).totals().reserved;
  return bytes;
}

}  // namespace whyoom
