// A run of any length in bounded space: each device's memory over time, and a few moments in full.
#pragma once

#include <functional>

#include "analyzer/analyze.h"
#include "analyzer/timeline/downsampler.h"

namespace whyoom {

// One holder's or category's share of `requested`, at each level.
struct Band {
  Message name;
  uint32_t site = 0;  // one of the holder's
  size_t rank = 0;    // 0 for the one that matters most
  std::vector<uint64_t> bytes;
};

// The first of `count` refusals that fell into one column.
struct RefusalMark {
  Moment moment;
  uint64_t event = 0;
  std::optional<uint64_t> requested;
  uint32_t site = 0;
  uint64_t count = 1;
};

struct DeviceTimeline {
  int device = 0;
  bool pooled = false;
  bool sampled = false;  // else `in_use` is unknown
  // Each is a state that the device was in, and holds until the next.
  std::vector<Level> levels;
  // The steadiest first. What they leave of `requested` is in smaller holders, or waits on a stream.
  std::vector<Band> holders;
  std::vector<Band> categories;  // empty when the job has no recognisable model
  std::vector<RefusalMark> refusals;
};

struct Timeline {
  std::vector<DeviceTimeline> devices;  // the host last
  // Before this time the events are gone, and levels give only each interval's highest and lowest totals.
  uint64_t itemised_since = 0;
};

// A moment that can be shown in full. One of kind kTime is the state that `--at TIME` finds.
struct Still {
  int device = 0;
  MomentKind kind = MomentKind::kTime;
  Moment moment;
  uint64_t event = 0;
};

struct TimelineOptions {
  // For the report's own device; the others share as many again.
  size_t columns = 0;
  size_t still_columns = 0;
  // Called in order of position.
  std::function<void(const Still&, const Replay&)> on_still = {};
};

// Reads the events twice: to choose the moments and holders, then to measure them.
Timeline build_timeline(Investigation& source, const TimelineOptions& options);

}  // namespace whyoom
