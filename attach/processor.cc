#include "attach/processor.h"

#include <linux/futex.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <system_error>

namespace whyoom::attach {

int fitness_of_wait(int64_t call, uint64_t second_argument, uint64_t fourth_argument) {
  switch (call) {
    case SYS_futex:  // condition variables, semaphores and joins; the C library's locks use plain FUTEX_WAIT
      if ((second_argument & FUTEX_CMD_MASK & 0xff) != FUTEX_WAIT_BITSET) return 0;
      return fourth_argument == 0 ? 3 : 2;
#ifdef SYS_poll
    case SYS_poll:
    case SYS_select:
    case SYS_pause:
#endif
    case SYS_ppoll:
    case SYS_pselect6:
    case SYS_nanosleep:
    case SYS_clock_nanosleep:
    case SYS_wait4:
    case SYS_waitid:
      return 2;
    case SYS_restart_syscall:  // a timed wait that was interrupted before
      return 1;
    default:
      return 0;
  }
}

size_t get_registers(pid_t thread, uint64_t set, void* registers, size_t size) {
  iovec buffer{registers, size};
  if (ptrace(PTRACE_GETREGSET, thread, set, &buffer) != 0) {
    throw std::system_error(errno, std::generic_category(), "its registers could not be read");
  }
  return buffer.iov_len;
}

void set_registers(pid_t thread, uint64_t set, void* registers, size_t size) {
  iovec buffer{registers, size};
  if (ptrace(PTRACE_SETREGSET, thread, set, &buffer) != 0) {
    throw std::system_error(errno, std::generic_category(), "its registers could not be set");
  }
}

}  // namespace whyoom::attach
