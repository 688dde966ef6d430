// CUPTI sees driver calls however they were reached. It has one subscriber slot, which the job's own profiler needs.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <string>
#include <vector>

namespace whyoom::cupti {

inline constexpr const char* kSonames[] = {"libcupti.so.13", "libcupti.so.12", "libcupti.so.11.8"};

// `call` is the same at a call's entry and exit. A subscription may begin or end between the two.
struct Listener {
  std::vector<uint32_t> callback_ids;
  void (*on_entry)(uint32_t callback_id, const void* parameters, uint32_t call);
  void (*on_exit)(uint32_t callback_id, const void* parameters, CUresult result, uint32_t call);
  void (*on_context_destroyed)(CUcontext context);
};

// The job's own copy if it has one, else one that suits its CUDA. Null if there is none.
void* load_library();

// The driver must be loaded. A refusal is noted in the trace.
void subscribe(Listener listener);
void unsubscribe();
// Gives the slot up for good, or never takes it.
void yield_slot();
void warn_of_absence(const std::string& reason);

}  // namespace whyoom::cupti
