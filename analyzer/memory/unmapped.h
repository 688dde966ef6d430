// A server's sleep mode unmaps the memory beneath a pool's segments and leaves the pool's books as they were.
#pragma once

#include "analyzer/store/replay.h"

namespace whyoom {

// The parts of one device's pools that take nothing from the card.
class UnmappedRanges {
 public:
  UnmappedRanges(const Replay& state, int device);

  uint64_t bytes_in(uint16_t heap, uint64_t address, uint64_t size) const;
  uint64_t bytes_in(uint16_t heap) const { return bytes_in(heap, 0, UINT64_MAX); }

 private:
  std::map<uint16_t, std::map<uint64_t, Segment>> by_heap_;
};

}  // namespace whyoom
