#pragma once

#include "analyzer/phases/lifetimes.h"

namespace whyoom {

// By the stack that made a block, and by how long the blocks from there lived.
Categories find_categories(const Lifetimes& lifetimes, Places& places);

// Without a model class or a backward pass, a loop over layers looks like a loop over steps. It shows in that each
// turn has a weight of its own. Returns whether that is so; if it is, the loop's places become the model's.
bool recast_loop_over_layers(Lifetimes& lifetimes, const Census& census, const Loop& loop);

}  // namespace whyoom
