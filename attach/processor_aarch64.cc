#include <elf.h>
#include <sys/syscall.h>
#include <sys/ucontext.h>
#include <sys/user.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include "attach/processor.h"

asm(R"(
  .pushsection .rodata
  .balign 16
whyoom_stub:
  stp x29, x30, [sp, -48]!
  stp x19, x20, [sp, 16]
  ldr x16, whyoom_stub + 0x200      // __errno_location
  blr x16
  mov x19, x0
  ldr w20, [x0]
  add x0, sp, 32
  mov x1, 0
  adr x2, 2f
  ldr x16, whyoom_stub + 0x208      // pthread_create
  blr x16
  cbnz w0, 1f
  ldr x0, [sp, 32]
  ldr x16, whyoom_stub + 0x210      // pthread_detach
  blr x16
1:
  str w20, [x19]
  ldp x19, x20, [sp, 16]
  ldp x29, x30, [sp], 48
  ret

2:
  stp x19, x30, [sp, -16]!
  adr x19, whyoom_stub
  add x19, x19, 0x10000
  mov x0, x19
  mov x1, 4096
  mov x2, 3
  mov x8, 226                       // mprotect, to read and write
  svc 0
  cbnz x0, 7f
  adr x0, whyoom_stub + 0x260
  mov w1, 2                         // RTLD_NOW
  ldr x16, whyoom_stub + 0x218      // dlopen
  blr x16
  cbz x0, 3f
  adr x1, whyoom_stub + 0x240
  ldr x16, whyoom_stub + 0x220      // dlsym
  blr x16
  cbz x0, 3f
  blr x0
  b 4f
3:
  ldr x16, whyoom_stub + 0x228      // dlerror
  blr x16
4:
  cbz x0, 6f
  add x3, x19, 8
  mov x1, 1023
5:
  ldrb w2, [x0], 1
  strb w2, [x3], 1
  cbz w2, 6f
  subs x1, x1, 1
  b.ne 5b
6:
  mov x1, 1
  stlr x1, [x19]
7:
  ldp x19, x30, [sp], 16
  ret
  .org whyoom_stub + 0x200
  .popsection
)");
extern "C" [[gnu::visibility("hidden")]] const char whyoom_stub[];

namespace whyoom::attach {
namespace {

using namespace std::string_view_literals;

constexpr uint32_t kSystemCallInstruction = 0xd4000001;
constexpr int kCallNumber = 8;
constexpr int kLinkRegister = 30;
constexpr uint64_t kBranchType = 0xc00;

struct SignalFrame {
  siginfo_t information;
  ucontext_t context;
};

// A system call leaves only the plain vector registers alive, so SVE's need no saving.
class Registers : public SavedRegisters {
 public:
  Registers(pid_t thread, const JobMemory& memory) : thread_(thread), memory_(memory), saved_(current()) {}

  // The kernel has already moved an interrupted call back to its instruction.
  bool parked() const override {
    return memory_.read<uint32_t>(saved_.pc) == kSystemCallInstruction &&
           fitness_of_wait(static_cast<int64_t>(saved_.regs[kCallNumber]), saved_.regs[1], saved_.regs[3]) != 0;
  }

  uint64_t stack_pointer() const override { return saved_.sp; }

  // The result has overwritten the call's first argument, so it cannot start again.
  void hide_interruption() override {}

  void prepare_return(uint64_t signal_return, uint64_t signal_mask) override {
    get_registers(thread_, NT_FPREGSET, &vectors_, sizeof vectors_);
    fpsimd_context vectors{{FPSIMD_MAGIC, sizeof vectors}, vectors_.fpsr, vectors_.fpcr, {}};
    std::ranges::copy(vectors_.vregs, vectors.vregs);

    SignalFrame frame{};
    mcontext_t& machine = frame.context.uc_mcontext;
    frame.context.uc_stack.ss_flags = 0x7f;  // not valid, so the thread's alternate stack stays as it is
    std::memcpy(&frame.context.uc_sigmask, &signal_mask, sizeof signal_mask);
    std::ranges::copy(saved_.regs, machine.regs);
    machine.sp = saved_.sp;
    machine.pc = saved_.pc;
    machine.pstate = saved_.pstate;
    std::memcpy(machine.__reserved, &vectors, sizeof vectors);
    frame_ = (saved_.sp - sizeof frame) & -uint64_t{16};
    signal_return_ = signal_return;
    memory_.write(frame_, std::as_bytes(std::span(&frame, 1)));
  }

  void start_call(uint64_t function, const std::array<uint64_t, 6>& arguments) override {
    user_regs_struct r = saved_;
    std::ranges::copy(arguments, r.regs);
    r.regs[kLinkRegister] = signal_return_;
    r.pc = function;
    r.sp = frame_;
    r.pstate &= ~kBranchType;
    set(r);
  }

  std::optional<CallResult> finish_call() override {
    user_regs_struct r = current();
    if (r.regs[kCallNumber] != SYS_rt_sigreturn || r.sp != frame_) return std::nullopt;
    // In this order, the thread reaches its frame whenever we die.
    r.pc = signal_return_;
    set(r);
    int no_call = -1;
    set_registers(thread_, NT_ARM_SYSTEM_CALL, &no_call, sizeof no_call);
    return CallResult{r.regs[0], static_cast<int>(r.regs[0])};
  }

  void restore() override {
    set_registers(thread_, NT_FPREGSET, &vectors_, sizeof vectors_);
    set(saved_);
  }

 private:
  user_regs_struct current() const {
    user_regs_struct registers{};
    get_registers(thread_, NT_PRSTATUS, &registers, sizeof registers);
    return registers;
  }
  void set(user_regs_struct registers) const { set_registers(thread_, NT_PRSTATUS, &registers, sizeof registers); }

  pid_t thread_;
  const JobMemory& memory_;
  user_regs_struct saved_;
  user_fpsimd_struct vectors_{};
  uint64_t frame_ = 0;
  uint64_t signal_return_ = 0;
};

}  // namespace

constinit const Processor kProcessor{EM_AARCH64, {whyoom_stub, kStubFunctions}, "\x68\x11\x80\xd2\x01\0\0\xd4"sv};

std::unique_ptr<SavedRegisters> SavedRegisters::of(pid_t thread, const JobMemory& memory) {
  return std::make_unique<Registers>(thread, memory);
}

}  // namespace whyoom::attach
