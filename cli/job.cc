#include "cli/job.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <iostream>
#include <optional>
#include <system_error>

#include "cli/group_witness.h"
#include "viewer/text/terminal.h"

namespace whyoom::cli {
namespace {

sigset_t set_of(int signal) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, signal);
  return set;
}

// Takes the signal's default action, though all signals are blocked.
void act_on(int number) {
  const sigset_t only = set_of(number);
  signal(number, SIG_DFL);
  raise(number);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  sigprocmask(SIG_BLOCK, &only, nullptr);
}

class Relay {
 public:
  Relay(pid_t job, const GroupWitness& witness) : job_(job), witness_(witness) {}

  // Leaves the job a zombie, so that its id is not reused while the witness may still signal it.
  siginfo_t wait_for_end() {
    sigset_t all;
    sigfillset(&all);
    for (;;) {
      siginfo_t state{};
      waitid(P_PID, job_, &state, WEXITED | WSTOPPED | WNOHANG | WNOWAIT);
      if (state.si_pid != 0 && state.si_code != CLD_STOPPED && state.si_code != CLD_TRAPPED) return state;
      // A shell notices a stop only in its own child. A job that handles Ctrl-Z may stop later, or never.
      if (state.si_pid != 0 && std::exchange(asked_to_stop_, false)) act_on(state.si_status);
      if (siginfo_t info{}; sigwaitinfo(&all, &info) > 0 && info.si_signo != SIGCHLD) pass_on(info);
    }
  }

 private:
  void pass_on(const siginfo_t& info) {
    const int signal = info.si_signo;
    if (signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU || signal == SIGCONT)
      asked_to_stop_ = signal != SIGCONT;
    const pid_t sender = info.si_code <= 0 ? info.si_pid : 0;
    if (sender == witness_.pid()) return;
    if (witness_.got(signal) && getpgid(job_) == getpgrp()) return drop_repeats(signal);
    if (sender == job_) return;
    info.si_code == SI_QUEUE ? sigqueue(job_, signal, info.si_value) : kill(job_, signal);
  }

  // Two signals to the group may have merged in the witness but not here. Only real-time signals never merge.
  void drop_repeats(int signal) const {
    const sigset_t only = set_of(signal);
    const timespec no_wait{};
    if (signal < SIGRTMIN && sigtimedwait(&only, nullptr, &no_wait) == signal) witness_.got(signal);
  }

  pid_t job_;
  const GroupWitness& witness_;
  bool asked_to_stop_ = false;
};

}  // namespace

FinishedJob run_job(const std::vector<std::string>& command) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& argument : command) arguments.push_back(const_cast<char*>(argument.c_str()));
  arguments.push_back(nullptr);

  // They stay blocked to the end, so that none keeps the trace from being finished or changes the exit status.
  sigset_t all;
  sigset_t inherited_mask;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, &inherited_mask);
  const auto inherited_child_action = signal(SIGCHLD, SIG_DFL);
  std::optional<GroupWitness> witness(command);
  const pid_t job = fork();
  if (job < 0) throw std::system_error(errno, std::generic_category(), "cannot start the job");
  if (job == 0) {
    witness->introduce_job();
    signal(SIGCHLD, inherited_child_action);
    sigprocmask(SIG_SETMASK, &inherited_mask, nullptr);
    execvp(arguments[0], arguments.data());
    const int error = errno;
    sigprocmask(SIG_BLOCK, &all, nullptr);  // a closed pipe must not change the status
    std::cerr << "whyoom: " << inert(command[0]) << ": " << std::strerror(error) << '\n';
    _exit(error == ENOENT ? 127 : 126);
  }

  const siginfo_t end = Relay(job, *witness).wait_for_end();
  witness.reset();
  waitpid(job, nullptr, 0);
  const bool exited = end.si_code == CLD_EXITED;
  return {job, exited ? end.si_status : 0, exited ? 0 : end.si_status};
}

int end_as(const FinishedJob& job) {
  if (job.signal == 0) return job.status;
  prctl(PR_SET_DUMPABLE, 0);  // our core would replace the job's
  act_on(job.signal);
  return 128 + job.signal;
}

}  // namespace whyoom::cli
