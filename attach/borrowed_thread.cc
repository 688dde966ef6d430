#include "attach/borrowed_thread.h"

#include <fmt/core.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <sstream>
#include <system_error>
#include <thread>

#include "attach/permission.h"
#include "trace_format/input_error.h"

namespace whyoom::attach {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kSearchPatience = 5s;
constexpr timespec kStopPatience{30, 0};  // pthread_create waits for a dlopen on another thread
constexpr uint64_t kStackRoom = 32 << 10;
constexpr int kSystemCallStop = SIGTRAP | 0x80;

struct Wait {
  pid_t thread;
  int fitness = 0;
  std::string call;
};

std::filesystem::path thread_file(const Process& job, pid_t thread, std::string_view name) {
  return job.proc(fmt::format("task/{}/{}", thread, name));
}

Wait wait_of(const Process& job, pid_t thread) {
  Wait wait{thread};
  std::ifstream file(thread_file(job, thread, "syscall"));
  std::getline(file, wait.call);
  std::istringstream fields(wait.call);
  int64_t number = 0;
  std::array<uint64_t, 4> arguments{};
  if (fields >> number >> std::hex >> arguments[0] >> arguments[1] >> arguments[2] >> arguments[3]) {
    wait.fitness = fitness_of_wait(number, arguments[1], arguments[3]);
  }
  return wait;
}

std::vector<Wait> fittest_first(const Process& job) {
  std::vector<Wait> waits;
  for (const pid_t thread : job.threads()) {
    if (Wait wait = wait_of(job, thread); wait.fitness != 0) waits.push_back(std::move(wait));
  }
  std::ranges::stable_sort(waits, std::greater(), &Wait::fitness);
  return waits;
}

bool has_stack_room(const std::vector<Mapping>& mappings, uint64_t stack_pointer) {
  return std::ranges::any_of(mappings, [&](const Mapping& mapping) {
    return mapping.contains(stack_pointer) && mapping.contains(stack_pointer - kStackRoom);
  });
}

void check(long result) {
  if (result != 0) throw std::system_error(errno, std::generic_category(), "ptrace failed");
}

bool is_signal(int status) { return status >> 16 == 0 && WSTOPSIG(status) != kSystemCallStop; }

}  // namespace

std::unique_ptr<BorrowedThread> BorrowedThread::find(const Process& job, const JobMemory& memory,
                                                     uint64_t signal_return) {
  for (const auto deadline = Clock::now() + kSearchPatience; Clock::now() < deadline;) {
    if (!job.alive()) throw InputError("it has ended");
    if (job.suspended()) throw InputError("it is suspended. Resume it first");
    const std::vector<Wait> waits = fittest_first(job);
    const std::vector<Mapping> mappings = job.mappings().value_or(std::vector<Mapping>());
    std::this_thread::sleep_for(1ms);
    for (const Wait& wait : waits) {
      if (status_field(thread_file(job, wait.thread, "status"), "x86_Thread_features").find("shstk") !=
          std::string::npos) {
        throw InputError("it uses a shadow stack. Start it with `whyoom run --dormant` instead");
      }
      // One that has moved is likely to move again.
      if (wait_of(job, wait.thread).call != wait.call) continue;
      std::unique_ptr<BorrowedThread> thread(new BorrowedThread(wait.thread));
      if (!thread->stop(job, memory) || !has_stack_room(mappings, thread->registers_->stack_pointer())) continue;
      check(ptrace(PTRACE_GETSIGMASK, wait.thread, sizeof(uint64_t), &thread->signal_mask_));
      thread->registers_->prepare_return(signal_return, thread->signal_mask_);
      return thread;
    }
  }
  throw InputError(
      "none of its threads came to a wait that is safe to interrupt. Try again, or start it with `whyoom run "
      "--dormant`");
}

// Ctrl-Z must not leave the job's thread stopped too.
BorrowedThread::BorrowedThread(pid_t thread) : thread_(thread) {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, &own_mask_);
  signal(SIGCHLD, SIG_DFL);
}

BorrowedThread::~BorrowedThread() {
  try {
    give_back();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it has its frame, and our exit lets it go
  }
  sigprocmask(SIG_SETMASK, &own_mask_, nullptr);
}

bool BorrowedThread::stop(const Process& job, const JobMemory& memory) {
  if (ptrace(PTRACE_SEIZE, thread_, 0, PTRACE_O_TRACESYSGOOD) != 0) {
    // A thread that is ending refuses too.
    if (errno == ESRCH || wait_of(job, thread_).fitness == 0) return false;
    throw InputError(explain_refusal(job));
  }
  seized_ = true;
  since_ = Clock::now();
  ptrace(PTRACE_INTERRUPT, thread_, 0, 0);
  const int status = wait_for_stop();
  if (!WIFSTOPPED(status) || held_signal_ != 0 || WSTOPSIG(status) != SIGTRAP) return false;
  registers_ = SavedRegisters::of(thread_, memory);
  if (registers_->parked()) return true;
  registers_->hide_interruption();
  return false;
}

int BorrowedThread::wait_for_stop() {
  sigset_t child;
  sigemptyset(&child);
  sigaddset(&child, SIGCHLD);
  int status = 0;
  for (pid_t changed = 0; (changed = waitpid(thread_, &status, __WALL | WNOHANG)) != thread_;) {
    if (changed < 0) throw InputError("it has ended, or has become another program");
    if (sigtimedwait(&child, nullptr, &kStopPatience) < 0 && errno == EAGAIN) throw InputError("it does not respond");
  }
  seized_ = WIFSTOPPED(status);
  held_signal_ = seized_ && is_signal(status) ? WSTOPSIG(status) : 0;
  return status;
}

int BorrowedThread::resume_and_wait(int request) {
  check(ptrace(static_cast<__ptrace_request>(request), thread_, 0, held_signal_));
  const int status = wait_for_stop();
  if (!WIFSTOPPED(status)) throw InputError("it has ended");
  // All signals are blocked but those that cannot be, and the C library's own. A fault is ours, and is withheld.
  if (std::ranges::count(std::array{SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS, SIGTRAP}, held_signal_) != 0) {
    between_calls_ = true;
    throw InputError(fmt::format("it cannot run whyoom's loader ({})", strsignal(std::exchange(held_signal_, 0))));
  }
  return status;
}

CallResult BorrowedThread::call(uint64_t function, const std::array<uint64_t, 6>& arguments) {
  uint64_t all_signals = ~uint64_t{0};
  registers_->start_call(function, arguments);
  between_calls_ = false;
  // Only now: from here on, its frame brings its own mask back.
  check(ptrace(PTRACE_SETSIGMASK, thread_, sizeof all_signals, &all_signals));
  std::optional<CallResult> result;
  while (!result) {
    int status = resume_and_wait(PTRACE_SYSCALL);
    if (WSTOPSIG(status) == kSystemCallStop) result = registers_->finish_call();
  }
  // A wait starts again only from the kind of stop that it was found in.
  check(ptrace(PTRACE_INTERRUPT, thread_, 0, 0));
  resume_and_wait(PTRACE_CONT);
  between_calls_ = true;
  return *result;
}

// Some kernels let /proc/PID/mem write only to writable pages.
void BorrowedThread::write_code(uint64_t address, std::string code) {
  code.resize(code.size() / sizeof(uint64_t) * sizeof(uint64_t) + sizeof(uint64_t));
  for (size_t offset = 0; offset < code.size(); offset += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, &code[offset], sizeof word);
    if (word != 0) check(ptrace(PTRACE_POKETEXT, thread_, address + offset, word));
  }
}

std::chrono::microseconds BorrowedThread::give_back() {
  if (std::exchange(between_calls_, false)) {
    check(ptrace(PTRACE_SETSIGMASK, thread_, sizeof signal_mask_, &signal_mask_));
    registers_->restore();
  }
  if (std::exchange(seized_, false)) ptrace(PTRACE_DETACH, thread_, 0, held_signal_);
  return std::chrono::duration_cast<std::chrono::microseconds>(Clock::now() - since_);
}

}  // namespace whyoom::attach
