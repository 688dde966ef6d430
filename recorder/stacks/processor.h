// What unwinding needs to know of the processor.
#pragma once

#define UNW_LOCAL_ONLY
#include <libunwind.h>

#include <cstdint>

namespace whyoom::recorder {

struct Registers {
  uint64_t instruction;
  uint64_t stack_pointer;
  uint64_t frame_pointer;
  uint64_t others;
};

// Returns where `context` keeps the frame pointer.
const void* fill_context(unw_context_t& context, const Registers& registers);

extern const int kFramePointerRegister;  // as libunwind numbers it
// From the CFA to the return address, if calls put it in a fixed place; else 0.
extern const int kFixedReturnOffset;

}  // namespace whyoom::recorder
