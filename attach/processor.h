// What differs between processors when a stopped thread is made to call a function.
#pragma once

#include <sys/types.h>

#include <array>
#include <memory>
#include <optional>
#include <string_view>

#include "attach/memory.h"

namespace whyoom::attach {

// Where the stub finds things, from its own start. The processors' files repeat these numbers.
inline constexpr uint64_t kStubFunctions = 0x200;
inline constexpr uint64_t kStubEntryName = 0x240;
inline constexpr uint64_t kStubPath = 0x260;
inline constexpr uint64_t kStubMailbox = 0x10000;  // a page of its own, whatever the page size

struct Mailbox {
  uint64_t done;
  char problem[1024];
};

struct Processor {
  uint16_t elf_machine;
  // Keeps errno, starts a detached thread, and returns pthread_create's result. That thread opens the library, calls
  // its entry, and leaves the text that this returned, or dlerror's, in the mailbox.
  std::string_view stub;
  // The instructions that return from a signal handler, as the C library or the vDSO has them.
  std::string_view signal_return;
};
extern const Processor kProcessor;

// How fit a thread that waits in this system call is to be borrowed: 0 if it may hold one of the C library's locks, or
// would see EINTR; highest if it loses nothing by starting again.
int fitness_of_wait(int64_t call, uint64_t second_argument, uint64_t fourth_argument);

struct CallResult {
  uint64_t mapped;  // if the function was mmap
  int status;       // if it was the stub
};

// The registers that a thread had when it was stopped. Failures throw std::system_error.
class SavedRegisters {
 public:
  static std::unique_ptr<SavedRegisters> of(pid_t thread, const JobMemory& memory);
  virtual ~SavedRegisters() = default;

  // Whether it was stopped in a wait that is fit.
  virtual bool parked() const = 0;
  virtual uint64_t stack_pointer() const = 0;
  // For a thread that is let go unused: a call that our stop alone has interrupted starts again.
  virtual void hide_interruption() = 0;

  // Puts a signal frame on its stack. Calls return through that, so the thread restores itself if we die.
  virtual void prepare_return(uint64_t signal_return, uint64_t signal_mask) = 0;
  virtual void start_call(uint64_t function, const std::array<uint64_t, 6>& arguments) = 0;
  // At each system call stop. Once the call is over, this holds the thread back from its frame: restoring it from
  // outside keeps the time that its wait has left.
  virtual std::optional<CallResult> finish_call() = 0;
  virtual void restore() = 0;
};

// Return the size that the kernel gave.
size_t get_registers(pid_t thread, uint64_t set, void* registers, size_t size);
void set_registers(pid_t thread, uint64_t set, void* registers, size_t size);

}  // namespace whyoom::attach
