#include "recorder/signals.h"

#include <unistd.h>

#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdio>
#include <thread>

namespace whyoom::recorder {

void print_stop_line(const char* reason) {
  char line[PATH_MAX + 256];
  const int length = snprintf(line, sizeof line, "whyoom: %.4096s; the job runs on unrecorded\n", reason);
  // A closed pipe or a file at its size limit must not signal the job.
  sigset_t signals;
  sigset_t before;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  sigaddset(&signals, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &signals, &before);
  const timespec no_wait{};
  if (write(STDERR_FILENO, line, length) < 0 && (errno == EPIPE || errno == EFBIG)) {
    sigtimedwait(&signals, nullptr, &no_wait);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

void start_background_thread(const char* name, std::function<void()> work) {
  struct AllBlocked {
    sigset_t before{};
    AllBlocked() {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_SETMASK, &all, &before);
    }
    ~AllBlocked() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
  } const blocked;
  std::thread([name, work = std::move(work)] {
    pthread_setname_np(pthread_self(), name);
    work();
  }).detach();
}

}  // namespace whyoom::recorder
