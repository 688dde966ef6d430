#pragma once

#include <cstdint>

namespace whyoom::interpose::pytorch {

// What the caching allocator tells its trackers.
struct TraceEntry {
  enum Action : int32_t {
    kAlloc,
    kFreeRequested,
    kFreeCompleted,
    kSegmentAlloc,
    kSegmentFree,
    kSegmentMap,
    kSegmentUnmap,
    kSnapshot,
    kOom
  };
  Action action;
  int8_t device;
  uint64_t address;
  void* context[2];
  uint64_t stream;
  uint64_t size;
  uint64_t pool[2];  // from 2.8
};

}  // namespace whyoom::interpose::pytorch
