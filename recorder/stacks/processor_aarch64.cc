#include <algorithm>

#include "recorder/stacks/frame_rule.h"
#include "recorder/stacks/processor.h"

namespace whyoom::recorder {

const int kFramePointerRegister = UNW_AARCH64_X29;
const int kFixedReturnOffset = 0;
// The kernel's signal frame has no unwind table here, so a stack ends at a handler.
const SignalContext kSignalContext{};

const void* fill_context(unw_context_t& context, const Registers& registers) {
  auto& machine = context.uc_mcontext;
  std::ranges::fill(machine.regs, registers.others);
  machine.pc = registers.instruction;
  machine.sp = registers.stack_pointer;
  machine.regs[kFramePointerRegister] = registers.frame_pointer;
  return &machine.regs[kFramePointerRegister];
}

uint64_t code_address(uint64_t saved) {
  uint64_t address = 0;
  // xpaclri, which does nothing on a processor without pointer authentication.
  asm("mov x30, %1\n hint #7\n mov %0, x30" : "=r"(address) : "r"(saved) : "x30");
  return address;
}

}  // namespace whyoom::recorder
