// The stream and private pool of each entry. Before 2.8 an entry names no pool, so whyoom watches which requests are
// sent to one, and remembers the segments that they made.
#pragma once

#include "interpose/pools/pytorch/trace_entry.h"
#include "interpose/pools/pytorch/virtual_table.h"

namespace whyoom::interpose::pytorch {

void hook_lanes(const VirtualTable& table);

// Must see every entry about a segment.
uint32_t lane_of(const TraceEntry& entry);
// For a segment that is older than the attach.
uint32_t adopt_lane(uint64_t address, uint64_t size, uint64_t stream, const uint64_t (&pool)[2]);

}  // namespace whyoom::interpose::pytorch
