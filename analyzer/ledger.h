#pragma once

#include "analyzer/occupancy.h"
#include "analyzer/symbols/stacks.h"

namespace whyoom {

struct LiveBlock {
  uint16_t heap;
  uint64_t address;
  Block block;
};

// A device's live blocks, each byte once: a driver block that backs a pool is left out.
std::vector<LiveBlock> live_blocks(const Replay& state, int device);

// The rows add up to the device's capacity. The host has no capacity, and gets only the rows for its blocks.
Ledger build_ledger(const Replay& state, const Catalog& catalog, Stacks& stacks, const DeviceReport& device,
                    const std::optional<Occupancy>& occupancy);

}  // namespace whyoom
