#pragma once

#include <cstdint>
#include <optional>

#include "analyzer/message.h"

namespace whyoom {

// How a replay ended.
struct Outcome {
  struct Stop {
    uint64_t time = 0;
    uint64_t bytes = 0;
    bool earlier = false;  // at a request that the recording met
    bool outside = false;  // the pool left too little for a call that does not use it
  };

  Message name;
  std::optional<uint64_t> capacity;  // what the pool could take at the failure, else the peak
  uint64_t peak_reserved = 0;
  uint64_t peak_allocated = 0;
  uint64_t retries = 0;
  uint64_t survived_met = 0;           // refusals that the job survived, and that would not happen
  std::optional<bool> passes_failure;  // none if neither the recording nor the replay fails
  std::optional<uint64_t> spare;       // the largest further request that would be met at that moment
  std::optional<Stop> stop;
};

inline Message summarise(const Outcome& outcome) {
  if (!outcome.stop) return {outcome.passes_failure ? "outcome.passes" : "outcome.fits", outcome.spare};
  if (!outcome.stop->earlier) return "outcome.same";
  return {outcome.stop->outside ? "outcome.crowds" : "outcome.earlier", outcome.stop->time, outcome.stop->bytes};
}

}  // namespace whyoom
