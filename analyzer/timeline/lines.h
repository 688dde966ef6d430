// Follows how much each holder has live, event by event.
#pragma once

#include "analyzer/analyze.h"

namespace whyoom {

// The layer whose peak stands for a device: its pool, else the driver's.
using UsageLayer = Usage DeviceUsage::*;
UsageLayer main_layer(const DeviceUsage& whole_run);
bool in_layer(const trace::Heap& heap, UsageLayer layer);

// Names every stack in one pass over each file, for a caller that will ask for most of them.
void prepare_all_sites(Investigation& source);

// Numbers the holders, as find_holders tells them apart.
class Lines {
 public:
  explicit Lines(Investigation& source);

  uint32_t of(uint32_t site) {
    const auto known = by_site_.find(site);
    return known != by_site_.end() ? known->second : add(site);
  }
  uint32_t of(const Attribution& where);
  uint32_t some_site(uint32_t line) const { return sites_[line]; }

 private:
  uint32_t add(uint32_t site);

  Stacks& stacks_;
  WordMap<uint32_t> by_site_;
  std::map<HolderKey, uint32_t> by_key_;
  std::vector<uint32_t> sites_;
};

// Calls `change(block, bytes)` for what `event` is about to add to or take from the holders of `state`.
template <class Change>
void for_each_held_change(const Replay& state, const Event& event, const Change& change) {
  if (event.kind != EventKind::ALLOC && has_details(event.kind)) return;
  const Block* old = state.table().find(event.heap, event.address);
  if (old != nullptr && !old->waiting) change(*old, -static_cast<int64_t>(old->requested));
  if (event.kind != EventKind::ALLOC) return;
  change(Block{event.requested, event.size, event.time, 0, event.site, event.tensor, event.lane, event.thread},
         static_cast<int64_t>(event.requested));
}

}  // namespace whyoom
