// A history gives only requested sizes. The allocator's rounding and splitting rules give the rest.
#pragma once

#include <array>
#include <set>

#include "importers/snapshot/contents.h"
#include "trace_format/caching_sizes.h"
#include "trace_format/live_table.h"

namespace whyoom::importers::snapshot {

class BlockSizes {
 public:
  BlockSizes(const Contents& contents, bool pinned);

  // Follows every event of the pool.
  void on_event(const Event& event);
  uint64_t size_at(uint64_t address, uint64_t requested) const;
  // What the pool takes from the driver when no hole fits.
  uint64_t growth_for(uint64_t rounded) const;

  const HeapState& segments() const { return segments_; }

 private:
  bool pinned_;
  uint64_t max_split_ = ~uint64_t{0};
  caching::Divisions divisions_{};
  HeapState segments_;
  std::set<uint64_t> large_blocks_;
};

}  // namespace whyoom::importers::snapshot
