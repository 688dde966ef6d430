#pragma once

#include "analyzer/store/replay.h"
#include "analyzer/symbols/stacks.h"

namespace whyoom {

// Of all pools on the device, or of one framework's. Nothing where none shows its segments.
std::optional<Fragmentation> measure_fragmentation(const Replay& state, const Catalog& catalog, Stacks& stacks,
                                                   int device, std::string_view framework = {});

}  // namespace whyoom
