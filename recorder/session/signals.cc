#include "recorder/session/signals.h"

#include <unistd.h>

#include <sys/stat.h>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdio>
#include <optional>
#include <thread>

namespace whyoom::recorder {

namespace {

using FileIdentity = std::pair<dev_t, ino_t>;

constinit std::optional<FileIdentity> first_standard_error;

std::optional<FileIdentity> standard_error() {
  struct stat file{};
  return fstat(STDERR_FILENO, &file) == 0 ? std::optional(FileIdentity(file.st_dev, file.st_ino)) : std::nullopt;
}

}  // namespace

void remember_standard_error() { first_standard_error = standard_error(); }

void print_line(const char* trouble, const char* outcome) {
  if (!first_standard_error || standard_error() != first_standard_error) return;
  char line[PATH_MAX + 512];
  const int length = snprintf(line, sizeof line, "whyoom: %.4352s; %.128s\n", trouble, outcome);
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
