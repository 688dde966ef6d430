#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <string>
#include <tuple>

namespace whyoom::recorder {

// A point in the trace that is being thinned.
struct Place {
  uint64_t chunk = 0;   // its offset
  uint32_t events = 0;  // how many of the chunk's come before
  uint32_t note = 0;    // counted from 1; 0 is just after the last of those events

  auto operator<=>(const Place&) const = default;
};

struct PlacedNote {
  Place place;
  std::string note;
};

// One of each kind of passing note: by body, device, and what kind of sample it is.
using Readings = std::map<std::tuple<uint32_t, int, int>, PlacedNote>;

// A moment whose live blocks outlast its events.
struct KeptMoment {
  Place place;
  uint64_t replay_from = 0;  // the offset of the checkpoint before it
  uint64_t time = 0;
  std::string note;  // the refusal or the teardown; none for a peak
  uint64_t repeats = 0;
  Readings before;
  Readings after;
};

}  // namespace whyoom::recorder
