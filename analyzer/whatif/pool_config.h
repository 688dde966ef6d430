// The settings that decide where a pool puts its blocks.
#pragma once

#include <array>

#include "analyzer/units.h"

namespace whyoom {

inline constexpr uint64_t kUnlimited = uint64_t{1} << 62;

enum class PoolFamily { kOther, kCaching, kBfc };

// Where releases of the caching allocator differ.
struct CachingRelease {
  bool oldest_first = false;             // of equal free blocks, the oldest segment's; else the lowest
  bool one_division_is_exact = false;    // such a request is not even rounded to 512 bytes
  bool private_pools_are_fixed = false;  // their segments are never expandable
  bool above_includes_last = false;      // in a list of divisions, ">" overrides the entry before it
};

struct PoolConfig {
  PoolFamily family = PoolFamily::kOther;
  uint64_t card_bytes = 0;  // 0: unknown
  uint64_t limit = kUnlimited;

  // The caching allocator
  bool expandable = false;
  uint64_t max_split = kUnlimited;
  uint64_t unsplit_slack = 20 * kMiB;
  uint64_t large_segment = 20 * kMiB;
  double collection_threshold = 0;
  std::array<uint64_t, 16> divisions{};  // for sizes from 1 MiB, 2 MiB, 4 MiB, ...
  CachingRelease release;

  // BFC
  bool grows = false;
  bool collects = false;
  bool partitions = false;  // unless it grows
  uint64_t first_region = 2 * kMiB;
  uint64_t region_unit = 256;
  bool top_down = false;        // ordinary requests take the upper end of a partitioned region
  uint64_t flexible_start = 0;  // if set, a partitioned region starts at this size and is extended in place

  // A limit that a region was rounded up past no longer holds.
  uint64_t limit_at(uint64_t reserved) const {
    return family == PoolFamily::kBfc && reserved > limit ? kUnlimited : limit;
  }
};

}  // namespace whyoom
