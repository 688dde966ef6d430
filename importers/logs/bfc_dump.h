#pragma once

#include "importers/logs/failure.h"

namespace whyoom::importers::logs {

// Draws the pool's totals from whichever parts of the dump are there. The chunks are kept, sorted and with each
// region's start marked, only if they are the whole heap.
void settle_dump(Failure& failure);

}  // namespace whyoom::importers::logs
