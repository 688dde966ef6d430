#include <cpuid.h>
#include <elf.h>
#include <sys/syscall.h>
#include <sys/ucontext.h>
#include <sys/user.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <vector>

#include "attach/processor.h"

asm(R"(
  .pushsection .rodata
whyoom_stub:
  push %rbx
  push %rbp
  push %rax
  call *whyoom_stub + 0x200(%rip)   # __errno_location
  mov %rax, %rbx
  mov (%rax), %ebp
  mov %rsp, %rdi
  xor %esi, %esi
  lea 2f(%rip), %rdx
  call *whyoom_stub + 0x208(%rip)   # pthread_create
  test %eax, %eax
  jnz 1f
  mov (%rsp), %rdi
  call *whyoom_stub + 0x210(%rip)   # pthread_detach
1:
  mov %ebp, (%rbx)
  mov %eax, %edi                    # the signal return needs rax
  pop %rax
  pop %rbp
  pop %rbx
  ret

2:
  push %rbx
  lea whyoom_stub + 0x10000(%rip), %rbx
  mov %rbx, %rdi
  mov $4096, %esi
  mov $3, %edx
  mov $10, %eax                     # mprotect, to read and write
  syscall
  test %eax, %eax
  jnz 7f
  lea whyoom_stub + 0x260(%rip), %rdi
  mov $2, %esi                      # RTLD_NOW
  call *whyoom_stub + 0x218(%rip)   # dlopen
  test %rax, %rax
  jz 3f
  mov %rax, %rdi
  lea whyoom_stub + 0x240(%rip), %rsi
  call *whyoom_stub + 0x220(%rip)   # dlsym
  test %rax, %rax
  jz 3f
  call *%rax
  jmp 4f
3:
  call *whyoom_stub + 0x228(%rip)   # dlerror
4:
  test %rax, %rax
  jz 6f
  xor %ecx, %ecx
5:
  mov (%rax, %rcx), %dl
  mov %dl, 8(%rbx, %rcx)
  test %dl, %dl
  jz 6f
  inc %ecx
  cmp $1023, %ecx
  jb 5b
6:
  movq $1, (%rbx)
7:
  pop %rbx
  ret
  .org whyoom_stub + 0x200
  .popsection
)");
extern "C" [[gnu::visibility("hidden")]] const char whyoom_stub[];

namespace whyoom::attach {
namespace {

using namespace std::string_view_literals;

constexpr uint64_t kRedZone = 128;
constexpr uint64_t kDirectionFlag = 0x400;
constexpr uint64_t kNoSystemCall = ~uint64_t{0};
// The kernel's own error numbers, which mean that a call starts again.
constexpr int64_t kFirstRestart = 512;
constexpr int64_t kRestartWithoutHandler = 514;
constexpr int64_t kLastRestart = 516;

class Registers : public SavedRegisters {
 public:
  Registers(pid_t thread, const JobMemory& memory) : thread_(thread), memory_(memory), saved_(current()) {}

  bool parked() const override {
    return restarts() && fitness_of_wait(static_cast<int64_t>(saved_.orig_rax), saved_.rsi, saved_.r10) != 0;
  }

  uint64_t stack_pointer() const override { return saved_.rsp; }

  void hide_interruption() override {
    // These give EINTR after a mere stop, and have done nothing by then.
    constexpr uint64_t kCalls[] = {SYS_epoll_wait, SYS_epoll_pwait, SYS_rt_sigtimedwait, SYS_semop,  SYS_semtimedop,
                                   SYS_read,       SYS_recvfrom,    SYS_recvmsg,         SYS_accept, SYS_accept4};
    if (error() != EINTR || std::ranges::count(kCalls, saved_.orig_rax) == 0) return;
    saved_.rax = -kRestartWithoutHandler;
    set(saved_);
  }

  void prepare_return(uint64_t signal_return, uint64_t signal_mask) override {
    // The kernel takes back only the whole of it, and AMX makes it large.
    vectors_.resize(1 << 16);
    vectors_.resize(get_registers(thread_, NT_X86_XSTATE, vectors_.data(), vectors_.size()));
    const std::vector<std::byte> vectors = vectors_for_frame();
    const uint64_t vectors_at = (saved_.rsp - kRedZone - vectors.size()) & -uint64_t{64};
    memory_.write(vectors_at, vectors);

    user_regs_struct r = saved_;
    r.rax = r.orig_rax;
    r.rip -= 2;  // back to the syscall instruction
    const uint64_t general[] = {r.r8,
                                r.r9,
                                r.r10,
                                r.r11,
                                r.r12,
                                r.r13,
                                r.r14,
                                r.r15,
                                r.rdi,
                                r.rsi,
                                r.rbp,
                                r.rbx,
                                r.rdx,
                                r.rax,
                                r.rcx,
                                r.rsp,
                                r.rip,
                                r.eflags,
                                r.cs | r.ss << 48};
    ucontext_t context{};
    context.uc_flags = 7;              // extended state, and a stack segment that is meant
    context.uc_stack.ss_flags = 0x7f;  // not valid, so the thread's alternate stack stays as it is
    std::memcpy(context.uc_mcontext.gregs, general, sizeof general);
    context.uc_mcontext.fpregs = reinterpret_cast<fpregset_t>(vectors_at);
    std::memcpy(&context.uc_sigmask, &signal_mask, sizeof signal_mask);
    frame_ = (vectors_at - sizeof context) & -uint64_t{16};
    signal_return_ = signal_return;
    memory_.write(frame_, std::as_bytes(std::span(&context, 1)));
    memory_.write(frame_ - 8, std::as_bytes(std::span(&signal_return, 1)));
  }

  void start_call(uint64_t function, const std::array<uint64_t, 6>& arguments) override {
    user_regs_struct r = saved_;
    std::tie(r.rdi, r.rsi, r.rdx, r.rcx, r.r8, r.r9) = std::tuple_cat(arguments);
    r.rip = function;
    r.rsp = frame_ - 8;
    r.rax = 0;
    r.orig_rax = kNoSystemCall;
    r.eflags &= ~kDirectionFlag;
    set(r);
  }

  std::optional<CallResult> finish_call() override {
    user_regs_struct r = current();
    if (r.orig_rax == SYS_mmap) mapped_ = r.rax;
    if (r.orig_rax != SYS_rt_sigreturn || r.rsp != frame_) return std::nullopt;
    r.orig_rax = kNoSystemCall;
    r.rip = signal_return_;
    set(r);
    return CallResult{mapped_, static_cast<int>(r.rdi)};
  }

  void restore() override {
    set_registers(thread_, NT_X86_XSTATE, vectors_.data(), vectors_.size());
    set(saved_);
  }

 private:
  user_regs_struct current() const {
    user_regs_struct registers{};
    get_registers(thread_, NT_PRSTATUS, &registers, sizeof registers);
    return registers;
  }
  void set(user_regs_struct registers) const { set_registers(thread_, NT_PRSTATUS, &registers, sizeof registers); }

  int64_t error() const { return -static_cast<int64_t>(saved_.rax); }
  bool restarts() const {
    return saved_.orig_rax != kNoSystemCall && error() >= kFirstRestart && error() <= kLastRestart;
  }

  // A frame may be no larger than this thread's own signal frames, so it ends with the last feature in use.
  std::vector<std::byte> vectors_for_frame() const {
    constexpr size_t kDescriptionAt = 464;
    constexpr size_t kHeaderAt = 512;
    uint64_t in_use = 0;
    std::memcpy(&in_use, &vectors_[kHeaderAt], sizeof in_use);
    uint32_t size = kHeaderAt + 64;
    for (unsigned feature = 2; feature < 63; ++feature) {
      if ((in_use >> feature & 1) == 0) continue;
      unsigned bytes = 0, offset = 0, unused[2];
      __cpuid_count(0xd, feature, bytes, offset, unused[0], unused[1]);
      size = std::max(size, offset + bytes);
    }
    const uint32_t end_mark = FP_XSTATE_MAGIC2;
    const _fpx_sw_bytes description{FP_XSTATE_MAGIC1, size + 4, in_use | 3, size, {}};
    std::vector<std::byte> frame = vectors_;
    frame.resize(size + sizeof end_mark);
    std::memcpy(&frame[kDescriptionAt], &description, sizeof description);
    std::memcpy(&frame[size], &end_mark, sizeof end_mark);
    return frame;
  }

  pid_t thread_;
  const JobMemory& memory_;
  user_regs_struct saved_;
  std::vector<std::byte> vectors_;
  uint64_t frame_ = 0;
  uint64_t signal_return_ = 0;
  uint64_t mapped_ = 0;
};

}  // namespace

constinit const Processor kProcessor{EM_X86_64, {whyoom_stub, kStubFunctions}, "\x48\xc7\xc0\x0f\0\0\0\x0f\x05"sv};

std::unique_ptr<SavedRegisters> SavedRegisters::of(pid_t thread, const JobMemory& memory) {
  return std::make_unique<Registers>(thread, memory);
}

}  // namespace whyoom::attach
