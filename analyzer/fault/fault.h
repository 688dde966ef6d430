#pragma once

#include <array>

#include "analyzer/store/trace_store.h"

namespace whyoom {

// A value in the faulting warp that may be an address.
struct FaultPointer {
  uint64_t address = 0;
  std::vector<std::string> sources;
};

// The last block that held one of those addresses before the exception.
struct FaultCandidate {
  uint64_t address = 0;
  uint64_t bytes = 0;
  std::string framework;  // empty at the driver layer
  std::optional<Shape> shape;
  std::vector<FaultPointer> pointers;
  uint64_t allocated_time = 0;
  Attribution allocated;
  bool freed = false;
  std::optional<uint64_t> freed_time;  // unknown if the trace has dropped that event
  Attribution freed_by;
  bool order_uncertain = false;  // a core's time is in whole seconds, so the free may have followed the exception
};

struct KernelFault {
  using Triple = std::array<uint32_t, 3>;

  uint32_t code = 0;  // 0: the core was taken without an exception
  std::string exception;
  std::string kernel;
  std::string symbol;  // the kernel's, mangled
  int device = 0;
  std::string device_name;
  uint64_t pc = 0;
  bool pc_is_exact = false;
  std::vector<Frame> frames;  // on the GPU, innermost first
  std::optional<Frame> line;  // the innermost of those that is not in a system header
  std::optional<Triple> grid_size, block_size, block_index, thread_index;
  uint32_t warps = 0;
  std::vector<FaultPointer> pointers;
  std::optional<std::vector<FaultCandidate>> candidates;  // freed ones first; unknown without a trace
};

// Explains the exception in a GPU core, if one was given.
std::shared_ptr<const KernelFault> examine_fault(const TraceStore& store, std::vector<Message>& notes);

// `pointers` are in order of address. `second` is when, in the trace's time, the core's second began.
std::vector<FaultCandidate> find_fault_candidates(const TraceStore& store, const std::vector<FaultPointer>& pointers,
                                                  std::optional<int64_t> second);

}  // namespace whyoom
