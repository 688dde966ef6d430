#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace whyoom {

// How a replay ended.
struct Outcome {
  struct Stop {
    uint64_t time = 0;
    uint64_t bytes = 0;
    bool earlier = false;  // at a request that the recording met
    bool outside = false;  // the pool left too little for a call that does not use it
  };

  std::string name;
  std::optional<uint64_t> capacity;  // what the pool could take at the failure, else the peak
  uint64_t peak_reserved = 0;
  uint64_t peak_allocated = 0;
  uint64_t retries = 0;
  uint64_t survived_met = 0;           // refusals that the job survived, and that would not happen
  std::optional<bool> passes_failure;  // none if neither the recording nor the replay fails
  std::optional<uint64_t> spare;       // the largest further request that would be met at that moment
  std::optional<Stop> stop;

  // "gets past this request, with 3 GiB to spare"
  std::string summary() const;
};

}  // namespace whyoom
