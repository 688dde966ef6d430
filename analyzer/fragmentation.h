#pragma once

#include "analyzer/replay.h"
#include "analyzer/symbols/stacks.h"

namespace whyoom {

// Nothing where no pool on the device shows its segments.
std::optional<Fragmentation> measure_fragmentation(const Replay& state, const Catalog& catalog, Stacks& stacks,
                                                   int device);

}  // namespace whyoom
