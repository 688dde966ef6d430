// How PyTorch's caching allocator rounds, for its hook, the snapshot importer and its model.
#pragma once

#include <algorithm>
#include <array>
#include <bit>

#include "trace_format/event.h"

namespace whyoom::caching {

inline constexpr uint64_t kBlockGrain = 512;
inline constexpr uint64_t kLargestSmall = 1 << 20;  // larger blocks come from other segments
inline constexpr uint64_t kSmallSegment = 2 << 20;
inline constexpr uint64_t kUsualLargeSegment = 20 << 20;

// roundup_power2_divisions, for sizes from 1 MiB, 2 MiB, 4 MiB...
using Divisions = std::array<uint64_t, 16>;

inline uint64_t divisions_for(uint64_t bytes, const Divisions& divisions) {
  return divisions[std::min<size_t>(std::bit_width(bytes / kSmallSegment), divisions.size() - 1)];
}

inline uint64_t block_size(uint64_t bytes, const Divisions& all) {
  const uint64_t divisions = divisions_for(bytes, all);
  const bool divided = divisions > 1 && bytes / kBlockGrain >= divisions;
  return round_up(std::max<uint64_t>(bytes, 1), divided ? std::bit_floor(bytes) / divisions : kBlockGrain);
}

// What the pool takes from the driver when no hole fits a block of this size.
inline uint64_t segment_size(uint64_t block, uint64_t large_segment = kUsualLargeSegment) {
  constexpr uint64_t kSharesSegmentBelow = 10 << 20;
  return block <= kLargestSmall        ? kSmallSegment
         : block < kSharesSegmentBelow ? large_segment
                                       : round_up(block, kSmallSegment);
}

}  // namespace whyoom::caching
