#include "importers/snapshot/block_sizes.h"

#include <algorithm>

namespace whyoom::importers::snapshot {
using caching::kLargestSmall;

BlockSizes::BlockSizes(const Contents& contents, bool pinned) : pinned_(pinned) {
  const pickle::Store& store = contents.store;
  if (const uint64_t limit = store.find(contents.settings, "max_split_size").count()) max_split_ = limit;
  const Value divisions = store.find(contents.settings, "roundup_power2_divisions");
  for (size_t index = 0; index < divisions_.size(); ++index) {
    divisions_[index] = store.find(divisions, std::to_string(1 << index)).count();
  }
}

void BlockSizes::on_event(const Event& event) {
  if (event.kind == EventKind::ALLOC) {
    if (event.size > kLargestSmall) large_blocks_.insert(event.address);
  } else if (event.kind == EventKind::FREE) {
    large_blocks_.erase(event.address);
  } else if (event.kind != EventKind::FREE_REQUESTED) {
    segments_.apply(event);
  }
}

uint64_t BlockSizes::size_at(uint64_t address, uint64_t requested) const {
  const uint64_t size = caching::block_size(requested, divisions_);
  if (size <= kLargestSmall && !pinned_) return size;
  const auto after = segments_.segments().upper_bound(address);
  if (after == segments_.segments().begin()) return size;
  const auto& [start, segment] = *std::prev(after);
  const auto next = large_blocks_.upper_bound(address);
  const uint64_t end = std::min(start + segment.size, next != large_blocks_.end() ? *next : ~uint64_t{0});
  if (segment.expandable || end < address + requested) return size;
  // The block keeps a remainder that is too small to split off. Pinned and oversize blocks are never split.
  const uint64_t hole = end - address;
  const bool unsplit = size >= max_split_ || (pinned_ && address == start);
  return unsplit || hole <= size + kLargestSmall ? hole : size;
}

uint64_t BlockSizes::growth_for(uint64_t rounded) const { return pinned_ ? rounded : caching::segment_size(rounded); }

}  // namespace whyoom::importers::snapshot
