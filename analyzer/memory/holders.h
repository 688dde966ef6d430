#pragma once

#include "analyzer/memory/ledger.h"

namespace whyoom {

// A device's live blocks by the user's own source line, largest first.
std::vector<Holder> find_holders(const Replay& state, const Catalog& catalog, Stacks& stacks, int device);

std::vector<BlockGroup> group_by_shape(const std::vector<Holder>& holders);

}  // namespace whyoom
