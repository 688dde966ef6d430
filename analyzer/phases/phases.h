// What the job was doing up to a moment: its steps, and the age and kind of each live block.
#pragma once

#include "analyzer/memory/memory_state.h"
#include "analyzer/phases/categories.h"
#include "analyzer/phases/lifetimes.h"
#include "analyzer/phases/loop.h"
#include "analyzer/store/trace_store.h"

namespace whyoom {

struct Phases : Lifetimes {
  Places all_places;
  Categories categories = {};
  std::optional<CategoryBytes> category_bytes = {};  // absent when the job has no recognisable model
  std::vector<AgedBlock> waiting = {};               // freed, but still in use on a stream
  // The refused request as if it were a block. It is of 0 bytes if there is none, or if a library made it beside a
  // pool.
  AgedBlock refused = {};
  uint64_t demand = 0;         // the main blocks and that request together
  bool counts_steps = false;   // see Loop::exact
  bool still_looping = false;  // where the pass ended
  std::optional<uint64_t> failed_step = {};

  uint64_t step() const { return steps.current().number; }
  const PlaceLife& life(const AgedBlock& block) const { return places[block.place]; }
  Category category(const AgedBlock& block) const { return categories.of(block.site, block.bytes); }
};

// `at_failure` says whether the subject is the trace's failure.
Phases find_phases(const Subject& subject, bool at_failure);

// The parts of that.

bool is_main(const Subject& subject, bool of_pool);
// Ends at the failure. A job that did not fail is followed to the end of its loop, if it has one.
Lifetimes follow_blocks(const Subject& subject, const Loop* loop, Places& places, bool at_failure);
Categories find_categories(const Lifetimes& lifetimes, Places& places);
// Without a model class or a backward pass, a loop over layers looks like a loop over steps. It shows in that each
// turn has a weight of its own. Returns whether that is so; if it is, the loop's places become the model's.
bool recast_loop_over_layers(Lifetimes& lifetimes, const Census& census, const Loop& loop);

}  // namespace whyoom
