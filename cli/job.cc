#include "cli/job.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <iostream>
#include <system_error>

#include "viewer/terminal.h"

namespace whyoom::cli {
namespace {

// All but those that stop a process, which must stop this one too for the shell to notice.
sigset_t relayed_signals() {
  sigset_t signals;
  sigfillset(&signals);
  for (const int stop : {SIGTSTP, SIGTTIN, SIGTTOU}) sigdelset(&signals, stop);
  return signals;
}

int wait_and_relay(pid_t job, const sigset_t& signals) {
  for (;;) {
    siginfo_t info{};
    const int signal = sigwaitinfo(&signals, &info);
    int status = 0;
    if (waitpid(job, &status, WNOHANG) == job) return status;
    // The terminal's signals go to the whole group, so the job has them already. A hang-up goes only to the leader.
    const bool from_another_process = info.si_code <= 0 && info.si_pid != job;
    const bool hang_up = signal == SIGHUP && getsid(0) == getpid();
    if (signal > 0 && signal != SIGCHLD && (from_another_process || hang_up)) kill(job, signal);
  }
}

}  // namespace

FinishedJob run_job(const std::vector<std::string>& command) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& argument : command) arguments.push_back(const_cast<char*>(argument.c_str()));
  arguments.push_back(nullptr);

  const sigset_t signals = relayed_signals();
  sigset_t inherited_mask;
  sigprocmask(SIG_BLOCK, &signals, &inherited_mask);
  const auto inherited_child_action = signal(SIGCHLD, SIG_DFL);
  FinishedJob job;
  job.pid = fork();
  if (job.pid < 0) {
    throw std::system_error(errno, std::generic_category(), "cannot start the job");
  }
  if (job.pid == 0) {
    signal(SIGCHLD, inherited_child_action);
    sigprocmask(SIG_SETMASK, &inherited_mask, nullptr);
    execvp(arguments[0], arguments.data());
    const int error = errno;
    sigprocmask(SIG_BLOCK, &signals, nullptr);  // a closed pipe must not change the status
    std::cerr << "whyoom: " << inert(command[0]) << ": " << std::strerror(error) << '\n';
    _exit(error == ENOENT ? 127 : 126);
  }

  const int status = wait_and_relay(job.pid, signals);
  job.status = WIFEXITED(status) ? WEXITSTATUS(status) : 0;
  job.signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  // The trace is finished next, and a closed pipe or a size limit must not change the exit status.
  signal(SIGPIPE, SIG_IGN);
  signal(SIGXFSZ, SIG_IGN);
  for (const timespec no_wait{}; sigtimedwait(&signals, nullptr, &no_wait) > 0;) {
  }
  sigprocmask(SIG_SETMASK, &inherited_mask, nullptr);
  return job;
}

int end_as(const FinishedJob& job) {
  if (job.signal == 0) return job.status;
  prctl(PR_SET_DUMPABLE, 0);  // our core would replace the job's
  signal(job.signal, SIG_DFL);
  raise(job.signal);
  return 128 + job.signal;
}

}  // namespace whyoom::cli
