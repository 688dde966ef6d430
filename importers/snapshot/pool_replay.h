// Writes one pool's events: its opening state, then its history.
#pragma once

#include "importers/snapshot/block_sizes.h"
#include "importers/snapshot/opening_state.h"
#include "importers/snapshot/origins.h"

namespace whyoom::importers::snapshot {

class PoolReplay {
 public:
  PoolReplay(const Contents& contents, int device, OpeningState opening, Origins& origins, TraceBuilder& builder);

  void open();
  bool done() const { return place_ == history_.size(); }
  uint64_t next_unix_us() const { return contents_.entry(history_[place_]).unix_us; }
  void step(uint64_t time);
  // False if the job went on between the history's end and the listing of its segments.
  bool reached_listed_state() const;

  bool starts_late() const { return !history_.empty() && !opening_.segments.empty(); }
  // A listed block's size is not what the snapshot's settings give.
  bool rounds_differently() const { return rounds_differently_; }

 private:
  void add(Event event);
  void add_segment(const ListedSegment& segment, uint64_t time);
  void add_block(const ListedBlock& block, uint32_t site, uint64_t time);
  void add_refusal(const Entry& entry, uint64_t time);
  uint32_t lane_at(uint64_t address, uint32_t origin);

  const Contents& contents_;
  const Pool& pool_;
  const int device_;
  Origins& origins_;
  TraceBuilder& builder_;
  const uint16_t heap_;
  const OpeningState opening_;
  const std::span<const Value> history_;
  BlockSizes sizes_;
  WordMap<uint64_t> requests_;  // of live blocks
  size_t place_ = 0;
  bool rounds_differently_ = false;
};

}  // namespace whyoom::importers::snapshot
