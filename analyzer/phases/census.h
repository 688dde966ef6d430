// How often, and how regularly, each place allocates. The first pass over a trace takes it, so that the second knows
// where steps begin.
#pragma once

#include <bit>

#include "analyzer/phases/places.h"

namespace whyoom {

inline constexpr uint32_t kNoPlace = ~uint32_t{0};

// Tensors of several dimensions are kept apart from other blocks, since a workspace is the same for every batch.
struct Smallest {
  std::array<uint64_t, 2> bytes = {UINT64_MAX, UINT64_MAX};

  uint64_t& like(const Catalog& catalog, const Event& event) {
    return bytes[event.tensor != 0 && catalog.tensors[event.tensor].shape_size() > 1];
  }
};

// A visit is an unbroken series of allocations at one place, or all that a compiled place makes in one run. Distances
// are counted in the heap's allocations, since a job's speed varies and its sequence does not.
struct PlaceCount {
  struct Gaps {
    uint64_t count = 0;
    uint64_t length = 0;
  };

  uint64_t allocations = 0;
  uint64_t first = 0;
  uint64_t last = 0;
  Smallest smallest;
  uint64_t frees_at_first = 0;  // on the whole heap
  uint64_t frees_at_last = 0;
  uint64_t visits = 0;
  uint64_t last_visit = 0;
  uint64_t last_run = 0;
  uint64_t rounds = 0;  // how many of the stretches between backward passes it was seen in
  uint64_t last_round = 0;
  int64_t blocks_at_visit = 0;  // on the whole heap
  uint64_t climbs = 0;          // visits that found more blocks than the one before
  uint64_t drops = 0;
  std::vector<Gaps> gaps;  // between visits, by their bit width
};

struct HeapCensus {
  std::vector<PlaceCount> places;
  uint64_t allocations = 0;
  uint64_t frees = 0;
  uint64_t backward_passes = 0;
  uint32_t previous_place = kNoPlace;
  bool in_backward = false;
};

class Census {
 public:
  explicit Census(const Catalog& catalog) : places_(catalog) {}

  void add(const Event& event) {
    if (event.heap >= heaps_.size()) heaps_.resize(event.heap + 1);
    if (event.kind == EventKind::ALLOC && !is_baseline(event))
      count(heaps_[event.heap], places_.find(event.site).place, event);
    heaps_[event.heap].frees += event.kind == EventKind::FREE;
  }
  // An import lists the blocks from before its history at time 0, in no meaningful order.
  static bool is_baseline(const Event& event) { return event.time == 0; }
  // For each Step note.
  void begin_run() { ++runs_; }

  Places& places() { return places_; }
  const Places& places() const { return places_; }
  const HeapCensus& heap(uint16_t id) const;
  // Of those that this work has made so far; see Place::work.
  Smallest smallest_block(uint16_t heap, uint32_t work) const;
  uint64_t runs() const { return runs_; }
  // Where the job's own work shows: the device's busiest pool, else its busiest heap. 0 if there is none.
  uint16_t main_heap(int device) const;

 private:
  void count(HeapCensus& heap, uint32_t place, const Event& event);

  Places places_;
  std::vector<HeapCensus> heaps_;
  uint64_t runs_ = 0;
};

}  // namespace whyoom
