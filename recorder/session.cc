#include "recorder/session.h"

#include <unistd.h>

#include <climits>
#include <csignal>
#include <cstring>
#include <future>
#include <random>
#include <thread>

#include "recorder/devices.h"
#include "recorder/driver.h"
#include "recorder/files.h"
#include "recorder/nvml.h"
#include "recorder/process.h"
#include "recorder/stacks/frame_rule.h"
#include "recorder/stacks/python_runtime.h"
#include "recorder/trace_writer.h"
#include "recorder/uncancellable.h"

namespace whyoom::recorder {

constinit std::atomic<State> state{State::kIdle};
constinit std::atomic<bool> asleep{false};
constinit std::atomic<uint32_t> baselines_asked{0};

namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr uint64_t kJournalSlots = 1 << 17;  // 8 MiB
constexpr auto kProducerPatience = 250ms;
constexpr auto kFlushInterval = 2s;
constexpr auto kExitPatience = 5s;

uint64_t microseconds(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return time.tv_sec * uint64_t{1'000'000} + static_cast<uint32_t>(time.tv_nsec) / 1000;
}

struct Session {
  Session(fs::path trace_path, uint64_t journal_id)
      : trace(std::move(trace_path)),
        journal(map_journal(trace, JournalRing::bytes_for(kJournalSlots))),
        ring(journal.memory, kJournalSlots, journal_id, kProducerPatience) {}

  const pid_t pid = getpid();
  const uint64_t start = microseconds(CLOCK_MONOTONIC);
  const fs::path trace;
  const JournalMapping journal;
  JournalRing ring;
  std::promise<void> written;
  std::atomic<bool> closing = false;
  std::atomic<bool> torn_down = false;
};

constinit Session* session = nullptr;
constinit std::mutex start_mutex;
constinit std::vector<std::string>* early_notes = nullptr;  // under start_mutex
constinit char launch_directory[PATH_MAX] = {};
constinit uint64_t launch_time = 0;

void print_line(const char* reason) {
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

void run_writer() {
  try {
    TraceWriter writer(session->ring, [](std::string_view bytes) { append_to_trace(session->trace, bytes); });
    while (recording()) {
      session->ring.wait_for_work(kFlushInterval);
      while (!writer.drain() && session->ring.spilling() && recording()) std::this_thread::sleep_for(1ms);
    }
    // Another thread may be in the middle of its last record.
    for (int tries = 0; !writer.drain() && tries < 100; ++tries) std::this_thread::sleep_for(1ms);
    if (session->closing && !session->journal.path.empty()) unlink(session->journal.path.c_str());
  } catch (const std::exception& error) {
    stop_recording(error.what());
  }
  session->written.set_value();
}

void on_job_exit(int status, void* /*unused*/) {
  if (getpid() != session->pid) return;
  const Uncancellable uncancellable;
  guarded([&] {
    stop_sampling();
    note_teardown({});
    observe(wire::Note::exit, [&](Fields& exit) { exit.add_int32(wire::Exit::status, status & 0xff); });
  });
}

void write_first_chunk(uint64_t journal_id) {
  ChunkWriter chunk;
  chunk.add_note(encode_note(wire::Note::process, 0, [&](Fields& process) {
    describe_process(process);
    process.add_uint64(wire::Process::start_unix_us, microseconds(CLOCK_REALTIME) - now());
    process.add_uint64(wire::Process::launch_unix_us, launch_time);
    process.add_text(wire::Process::directory, launch_directory);
    process.add_text(wire::Process::journal_path, session->journal.path.native());
    process.add_uint64(wire::Process::journal_id, journal_id);
  }));
  if (early_notes != nullptr) {
    for (const std::string& note : *early_notes) chunk.add_note(note);
  }
  append_to_trace(session->trace, trace_preamble() + chunk.finish(0));
}

void open_session() {
  const char* output = getenv("WHYOOM_OUTPUT");
  const fs::path directory =
      fs::path(launch_directory) / (output != nullptr && *output != 0 ? output : "whyoom-traces");
  const uint64_t journal_id = microseconds(CLOCK_REALTIME) ^ (uint64_t{std::random_device()()} << 32);
  session = new Session(create_trace(fs::absolute(directory), trace_stem()), journal_id);
  try {
    write_first_chunk(journal_id);
  } catch (const std::exception&) {
    unlink(session->trace.c_str());
    unlink(session->journal.path.c_str());
    throw;
  }
  hook_python();
  state = State::kRecording;
  start_background_thread("whyoom-writer", run_writer);
  start_sampling();
  on_exit(on_job_exit, nullptr);
}

// Relative paths mean what they meant when the job was started, wherever it goes afterwards.
[[gnu::constructor(101)]] void remember_launch() {
  if (launch_time != 0) return;
  const int job_errno = errno;
  if (getcwd(launch_directory, sizeof launch_directory) == nullptr) launch_directory[0] = 0;
  launch_time = microseconds(CLOCK_REALTIME);
  errno = job_errno;
}

// This runs after the job's exit handlers, so what they free is recorded too.
[[gnu::destructor]] void close_session() {
  if (!recording() || getpid() != session->pid) {
    state = State::kStopped;
    return;
  }
  session->closing = true;
  state = State::kStopped;
  session->ring.wake_writer();
  session->written.get_future().wait_for(kExitPatience);
}

}  // namespace

void start_session() {
  const int job_errno = errno;
  const Uncancellable uncancellable;
  try {
    // CUDA cannot be used after a fork, and the child's frees are not the parent's.
    pthread_atfork(nullptr, nullptr, [] { state = State::kStopped; });
    // Before the lock: a thread inside dlopen holds the loader's, and may be on its way here.
    if (!load_unwinder()) warn("Native stacks are missing: libunwind.so.8 could not be loaded.");
    if (const std::string problem = find_python(); !problem.empty())
      warn("Python stacks are missing: " + problem + ".");
    load_driver();
    load_nvml();

    const std::lock_guard lock(start_mutex);
    if (state == State::kIdle) {
      remember_launch();  // another library's constructor may use CUDA before ours has run
      open_session();
    }
  } catch (const std::exception& error) {
    stop_recording(error.what());
  }
  errno = job_errno;
}

void stop_recording(const char* reason) {
  const Uncancellable uncancellable;
  const State before = state.exchange(State::kStopped);
  if (before == State::kStopped) return;
  if (before == State::kRecording) {
    session->ring.abandon();
    session->ring.wake_writer();
  }
  print_line(reason);
}

uint64_t now() { return microseconds(CLOCK_MONOTONIC) - session->start; }

bool spilling() { return session->ring.spilling(); }

void record(Event event) {
  event.time = now();
  session->ring.append(event);
}

void record_note(std::string note, NoteKind kind) { session->ring.append_note(std::move(note), kind); }

void record_note_eventually(std::string note) {
  if (state == State::kIdle) {
    const std::lock_guard lock(start_mutex);
    if (state == State::kIdle) {
      if (early_notes == nullptr) early_notes = new std::vector<std::string>;
      early_notes->push_back(std::move(note));
      return;
    }
  }
  guarded([&] { record_note(std::move(note), NoteKind::kDefinition); });
}

void warn(std::string_view text) {
  observe_eventually(wire::Note::warning, [&](Fields& warning) { warning.add_text(wire::Warning::text, text); });
}

void note_teardown(std::span<const std::string> exception_types) {
  if (session->torn_down.exchange(true)) return;
  observe(wire::Note::teardown, [&](Fields& teardown) {
    for (const std::string& type : exception_types) teardown.add_text(wire::Teardown::exception, type);
  });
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
