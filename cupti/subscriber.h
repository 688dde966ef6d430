// CUPTI sees driver calls however they were reached. It has one subscriber slot, which the job's own profiler needs.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <vector>

namespace whyoom::cupti {

struct Listener {
  std::vector<uint32_t> callback_ids;
  // `state` is one word that lives from a call's entry to its exit, and starts as 0.
  void (*on_entry)(uint32_t callback_id, const void* parameters, uint64_t& state);
  void (*on_exit)(uint32_t callback_id, const void* parameters, CUresult result, uint64_t& state);
  void (*on_context_destroyed)(CUcontext context);
};

// Whether WHYOOM_CUPTI asks for a subscription that has not been tried yet.
bool subscription_wanted();
// The driver must be loaded. A refusal is noted in the trace.
void subscribe(Listener listener);
// Gives the slot up for good, or never takes it.
void yield_slot();

}  // namespace whyoom::cupti
