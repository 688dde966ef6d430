// What events mean: the state that they build. The recorder keeps it for checkpoints, the analyzer for replay.
#pragma once

#include <map>
#include <vector>

#include "trace_format/event.h"
#include "trace_format/hash_map.h"

namespace whyoom {

struct Block {
  uint64_t requested = 0;
  uint64_t size = 0;
  uint64_t time = 0;
  uint64_t mapped_at = 0;  // virtual memory only
  uint32_t site = 0;
  uint32_t tensor = 0;
  uint32_t lane = 0;
  uint32_t thread = 0;
  bool waiting = false;  // between FREE_REQUESTED and FREE

  bool operator==(const Block&) const = default;
};

// Adjacent mapped parts of an expandable segment count as one.
struct Segment {
  uint64_t size = 0;
  uint32_t lane = 0;
  bool expandable = false;

  bool operator==(const Segment&) const = default;
};

// As PyTorch defines them: a waiting block still counts as requested, but no longer as allocated.
struct Totals {
  uint64_t requested = 0;
  uint64_t allocated = 0;
  uint64_t reserved = 0;

  bool operator==(const Totals&) const = default;
  void operator+=(const Totals& change) {
    requested += change.requested;
    allocated += change.allocated;
    reserved += change.reserved;
  }
};

class HeapState {
 public:
  // A free of an unknown block is ignored, and a block allocated over a live one replaces it.
  void apply(const Event& event);
  void clear();

  const WordMap<Block>& blocks() const { return blocks_; }
  const std::map<uint64_t, Segment>& segments() const { return segments_; }
  // Null if there is none.
  const Segment* segment_holding(uint64_t address) const {
    const auto after = segments_.upper_bound(address);
    if (after == segments_.begin()) return nullptr;
    const auto& [start, segment] = *std::prev(after);
    return address - start < segment.size ? &segment : nullptr;
  }
  const Totals& totals() const { return totals_; }

  // Appends the events that rebuild this state from empty.
  void describe(uint16_t heap, std::vector<Event>& events) const;

 private:
  void forget(const Block& block);
  void add_segment(const Event& event);
  void remove_range(uint64_t begin, uint64_t end);

  WordMap<Block> blocks_;
  std::map<uint64_t, Segment> segments_;
  Totals totals_;
};

class LiveTable {
 public:
  HeapState& operator[](uint16_t heap) {
    if (heap >= heaps_.size()) heaps_.resize(heap + 1);
    return heaps_[heap];
  }
  const std::vector<HeapState>& heaps() const { return heaps_; }
  // Null if there is none.
  const Block* find(uint16_t heap, uint64_t address) const {
    if (heap >= heaps_.size()) return nullptr;
    const auto found = heaps_[heap].blocks().find(address);
    return found != heaps_[heap].blocks().end() ? &found->second : nullptr;
  }
  // Keeps the tables' room.
  void clear() {
    for (HeapState& heap : heaps_) heap.clear();
  }
  uint64_t block_count() const;
  std::vector<Event> checkpoint() const;

 private:
  std::vector<HeapState> heaps_;
};

}  // namespace whyoom
