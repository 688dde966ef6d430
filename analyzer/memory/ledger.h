#pragma once

#include "analyzer/memory/memory_state.h"
#include "analyzer/memory/occupancy.h"
#include "analyzer/symbols/stacks.h"

namespace whyoom {

struct LiveBlock {
  uint16_t heap;
  uint64_t address;
  Block block;
};

// A device's live blocks, each byte once: a driver block that backs a pool is left out, and so is what is unmapped.
std::vector<LiveBlock> live_blocks(const Replay& state, int device);

// The rows add up to the device's capacity. The host has none, and gets only the rows for its blocks.
// Where the capacity is not known, nothing is "unexplained".
Ledger build_ledger(const Replay& state, const Catalog& catalog, Stacks& stacks, const MemoryState& device,
                    const std::optional<Occupancy>& occupancy);

uint64_t ledger_sum(const Ledger& ledger);
// Adds the rows for the part of the card that those already there leave. `context` names that row, and
// `pinned` counts on an integrated GPU.
void close_ledger(Ledger& ledger, const MemoryState& device, const std::optional<Occupancy>& occupancy,
                  const Message& context, uint64_t pinned = 0);

}  // namespace whyoom
