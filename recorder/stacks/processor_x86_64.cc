#include <ucontext.h>

#include <algorithm>
#include <cstddef>

#include "recorder/stacks/frame_rule.h"
#include "recorder/stacks/processor.h"

namespace whyoom::recorder {
namespace {

constexpr uint64_t context_offset(int reg) { return offsetof(ucontext_t, uc_mcontext.gregs) + sizeof(greg_t) * reg; }

}  // namespace

const int kFramePointerRegister = UNW_X86_64_RBP;
const int kFixedReturnOffset = -8;
const SignalContext kSignalContext{context_offset(REG_RIP), context_offset(REG_RSP), context_offset(REG_RBP)};

const void* fill_context(unw_context_t& context, const Registers& registers) {
  greg_t* machine = context.uc_mcontext.gregs;
  std::fill_n(machine, NGREG, registers.others);
  machine[REG_RIP] = static_cast<greg_t>(registers.instruction);
  machine[REG_RSP] = static_cast<greg_t>(registers.stack_pointer);
  machine[REG_RBP] = static_cast<greg_t>(registers.frame_pointer);
  return &machine[REG_RBP];
}

uint64_t code_address(uint64_t saved) { return saved; }

}  // namespace whyoom::recorder
