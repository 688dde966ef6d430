#include "cli/group_witness.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <chrono>
#include <csignal>
#include <cstring>
#include <fstream>
#include <set>
#include <system_error>

#include "attach/process.h"

namespace whyoom::cli {
namespace {

using attach::Process;

constexpr int kTickMs = 100;
constexpr int kTicksUntilStale = 5;
// A scheduler or pkill signals one process after another.
constexpr timespec kGrace{0, 50'000'000};

bool send_number(const Descriptor& socket, int number) {
  return send(socket.get(), &number, sizeof number, MSG_NOSIGNAL) == sizeof number;
}

std::optional<int> receive_number(const Descriptor& socket) {
  int number = 0;
  return TEMP_FAILURE_RETRY(recv(socket.get(), &number, sizeof number, 0)) == sizeof number ? std::optional(number)
                                                                                            : std::nullopt;
}

bool take_signal(int signal, const timespec& longest) {
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  return TEMP_FAILURE_RETRY(sigtimedwait(&only, nullptr, &longest)) == signal;
}

// `pkill -f` then matches this process just when it matches the job, and `pkill whyoom` matches neither.
void take_title(const std::vector<std::string>& command) {
  prctl(PR_SET_NAME, "job-witness");
  std::ifstream file("/proc/self/cmdline");
  const std::string own(std::istreambuf_iterator<char>(file), {});
  if (own.empty() || own.c_str() != std::string_view(program_invocation_name)) return;
  const std::string title = fmt::format("[witness] {}", fmt::join(command, " "));
  std::strncpy(program_invocation_name, title.c_str(), own.size() - 1);
}

// Stopped first, so that none of them starts another, or is orphaned before it is found.
void kill_with_descendants(const Process& job) {
  std::set<pid_t> found;
  for (size_t before = SIZE_MAX; found.size() != before && job.alive();) {
    before = found.size();
    if (found.insert(job.pid()).second) kill(job.pid(), SIGSTOP);
    for (const Process& process : job.descendants()) {
      if (found.insert(process.pid()).second) kill(process.pid(), SIGSTOP);
    }
  }
  for (const pid_t pid : found) kill(pid, SIGKILL);
}

class Watch {
 public:
  Watch(const Descriptor& socket, Process launcher, pid_t job)
      : socket_(socket), launcher_(std::move(launcher)), job_(job) {}

  void run() {
    for (pollfd question{socket_.get(), POLLIN, 0};;) {
      if (poll(&question, 1, kTickMs) <= 0) {
        tick();
        continue;
      }
      const std::optional<int> signal = receive_number(socket_);
      if (!signal) return kill_with_descendants(job_);
      send_number(socket_, take_signal(*signal, kGrace));
      ticks_pending_.at(*signal) = 0;
    }
  }

 private:
  void tick() {
    const bool launcher_stopped = launcher_.suspended();
    const bool job_stopped = launcher_stopped && job_.suspended();
    // A signal to the group stops or continues the two a moment apart, so a difference must last.
    ticks_apart_ = launcher_stopped && !job_stopped ? ticks_apart_ + 1 : 0;
    if (ticks_apart_ == 2 && both_were_stopped_) kill(launcher_.pid(), SIGCONT);
    if (ticks_apart_ == 2 && !both_were_stopped_) {
      kill(job_.pid(), SIGSTOP);
      if (!launcher_.suspended()) kill(job_.pid(), SIGCONT);
    }
    if (ticks_apart_ == 0) both_were_stopped_ = job_stopped;
    if (!launcher_stopped) drop_stale_signals();
  }

  // One that `run` never asked about must not hide a later one that is sent to `run` alone.
  void drop_stale_signals() {
    sigset_t pending;
    sigpending(&pending);
    for (int signal = 1; signal < NSIG; ++signal) {
      ticks_pending_[signal] = sigismember(&pending, signal) == 1 ? ticks_pending_[signal] + 1 : 0;
      if (ticks_pending_[signal] >= kTicksUntilStale) take_signal(signal, {});
    }
  }

  const Descriptor& socket_;
  Process launcher_;
  Process job_;
  int ticks_apart_ = 0;
  bool both_were_stopped_ = false;
  std::array<int, NSIG> ticks_pending_{};
};

[[noreturn]] void be_witness(const Descriptor& socket, pid_t launcher, const std::vector<std::string>& command) {
  try {
    take_title(command);
    // A reader of the job's output waits until every copy of these is closed.
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
      if (stream != socket.get()) close(stream);
    }
    if (const std::optional<int> job = receive_number(socket)) {
      if (getppid() != launcher) kill_with_descendants(Process(*job));
      Watch(socket, Process(launcher), *job).run();
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the job has ended already
  }
  _exit(0);
}

}  // namespace

GroupWitness::GroupWitness(const std::vector<std::string>& command) {
  const pid_t launcher = getpid();
  int ends[2];
  pid_ = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0 ? fork() : -1;
  if (pid_ < 0) throw std::system_error(errno, std::generic_category(), "cannot start the job");
  close(ends[pid_ == 0 ? 0 : 1]);
  socket_ = Descriptor(ends[pid_ == 0 ? 1 : 0]);
  if (pid_ == 0) be_witness(socket_, launcher, command);
}

GroupWitness::~GroupWitness() {
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void GroupWitness::introduce_job() const { send_number(socket_, getpid()); }

bool GroupWitness::got(int signal) const {
  if (!send_number(socket_, signal)) return false;
  // It was stopped along with the group, and someone has continued `run` alone.
  for (pollfd answer{socket_.get(), POLLIN, 0}; poll(&answer, 1, kTickMs) == 0;) {
    siginfo_t stop{};
    if (waitid(P_PID, pid_, &stop, WSTOPPED | WNOHANG) != 0 || stop.si_pid == 0) continue;
    kill(pid_, SIGCONT);
    const bool answered = receive_number(socket_).value_or(0) != 0;
    if (signal != SIGCONT) got(SIGCONT);
    return answered && signal != SIGCONT;
  }
  return receive_number(socket_).value_or(0) != 0;
}

}  // namespace whyoom::cli
