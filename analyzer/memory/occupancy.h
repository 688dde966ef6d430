// What the device samples say about the part of a card that no recorded call accounts for.
#pragma once

#include "analyzer/store/trace_store.h"

namespace whyoom {

struct Occupancy {
  int64_t untracked = 0;  // in use, beyond the recorded calls
  int64_t sample_offset_us = 0;
  // Parts of `untracked`, where NVML tells this process from the others.
  std::optional<uint64_t> context;
  std::optional<uint64_t> others;
  std::vector<Neighbour> neighbours;
  bool lists_this_pid = false;
  bool has_unlisted = false;  // much is in use that NVML gives to no process
  std::optional<uint64_t> quota_left;
};

// From the samples nearest to `time`. A refusal has a sample of its own, even where it was a context that was refused.
std::optional<Occupancy> estimate_occupancy(const std::vector<DeviceSample>& samples, uint64_t total_bytes,
                                            uint32_t pid, uint64_t time, bool at_refusal);

}  // namespace whyoom
