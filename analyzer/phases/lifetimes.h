// The diagnosis's one pass over the events: when blocks were born, and how long those of each place lived.
#pragma once

#include "analyzer/framework.h"
#include "analyzer/phases/step_log.h"

namespace whyoom {

// A block that is live where the pass ends.
struct AgedBlock {
  uint64_t address = 0;
  uint64_t bytes = 0;
  uint64_t step = 0;  // of its birth; 0 is before the loop, or before the trace
  uint32_t site = 0;
  uint32_t tensor = 0;
  uint32_t place = 0;
  uint16_t heap = 0;
  bool main =
      false;  // one of the job's own tensors: the driver's blocks are not, beside a pool or beneath a hidden one
};

// The record of one place's main blocks.
struct PlaceLife {
  Role role = Role::kUnknown;
  bool in_loop = false;
  uint64_t order = 0;  // the lower, the earlier its first allocation; 0 if the trace has none
  uint64_t first_step = 0;
  uint64_t active_steps = 0;  // before the current one
  uint64_t live = 0;

  // The largest block of a step.
  uint64_t largest_now = 0;
  uint64_t largest_before = 0;
  uint64_t largest_sum = 0;
  uint64_t records = 0;  // steps that beat all earlier ones
  uint32_t tensor_now = 0;
  uint32_t tensor_before = 0;
  uint32_t first_tensor = 0;

  bool met_backward = false;  // a backward pass came after its first allocation

  // Bytes by their fate.
  uint64_t saved = 0;     // lived into a backward pass
  uint64_t passing = 0;   // freed before the next one
  uint64_t released = 0;  // freed two or more steps after their birth
  uint64_t last_release_step = 0;

  // What it carries from one step into the next, and since when that has never fallen.
  uint64_t carried = 0;
  uint64_t rises = 0;
  uint64_t carried_at_first_rise = 0;
  uint64_t first_rise_step = 0;
  uint64_t last_rise_step = 0;

  uint64_t step = 0;  // that the figures above are up to
};

// Batches of random sizes rise this often in a row once in millions of steps.
inline constexpr uint64_t kFewestRises = 10;

// Old blocks of several steps, freed with no allocation in between.
struct Burst {
  uint64_t step = 0;
  uint64_t bytes = 0;
  uint32_t after_place = 0;  // of the allocation before it
};

struct Lifetimes {
  StepLog steps;
  std::vector<PlaceLife> places;
  std::vector<AgedBlock> blocks;
  std::vector<Burst> bursts;                    // the latest ones
  std::unordered_set<uint64_t> gradient_sizes;  // of blocks that outlived the backward pass that made them
  bool saw_backward = false;
  uint64_t allocations = 0;  // on the loop's heap
  uint64_t before_loop = 0;
  uint64_t in_last_step = 0;
};

}  // namespace whyoom
