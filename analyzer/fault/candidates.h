#pragma once

#include "analyzer/fault/fault.h"

namespace whyoom {

// `pointers` are in order of address. `second` is when, in the trace's time, the core's second began.
std::vector<FaultCandidate> find_fault_candidates(const History& history, Stacks& stacks,
                                                  const std::vector<FaultPointer>& pointers,
                                                  std::optional<int64_t> second);

}  // namespace whyoom
