// The timeline's first pass, which finds the moments and the holders worth keeping.
#pragma once

#include "analyzer/timeline/lines.h"
#include "analyzer/timeline/timeline.h"

namespace whyoom {

struct LineUse {
  uint64_t bytes = 0;
  uint64_t peak = 0;
  uint64_t freed = 0;
};

struct DeviceOutline {
  DeviceTimeline timeline;  // with no bands yet
  std::vector<Level> stills;
  std::vector<LineUse> lines;
};

// Says which device's timeline, if any, each heap counts in.
class HeapRoles {
 public:
  struct Role {
    int device = -1;  // an index into `ordinals`
    bool main = false;
  };

  explicit HeapRoles(const TraceStore& store);
  const Role& operator[](uint16_t heap) const { return roles_[std::min<size_t>(heap, roles_.size() - 1)]; }
  // The host last.
  const std::vector<int>& ordinals() const { return ordinals_; }
  int index_of(int ordinal) const;

 private:
  std::vector<int> ordinals_;
  std::vector<Role> roles_;
};

struct Outline {
  std::vector<DeviceOutline> devices;
  std::vector<uint64_t> events_before_chunk;

  uint64_t event_at(Position position) const {
    return position.chunk < events_before_chunk.size() ? events_before_chunk[position.chunk] + position.events : 0;
  }
};

Outline find_outline(const Investigation& source, const HeapRoles& roles, Lines& lines, const TimelineOptions& options);

// Calls `visit(device index, block)` for each block of `state` that a holder of some timeline has.
template <class Visit>
void for_each_held(const Replay& state, const HeapRoles& roles, const Visit& visit) {
  const std::vector<HeapState>& heaps = state.table().heaps();
  for (size_t heap = 0; heap < heaps.size(); ++heap) {
    if (!roles[heap].main) continue;
    for (const auto& [address, block] : heaps[heap].blocks()) {
      if (!block.waiting) visit(roles[heap].device, block);
    }
  }
}

}  // namespace whyoom
