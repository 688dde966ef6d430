#include "recorder/session.h"

#include <unistd.h>

#include <climits>
#include <cstring>
#include <future>
#include <random>
#include <thread>

#include "recorder/clock.h"
#include "recorder/control_page.h"
#include "recorder/devices.h"
#include "recorder/driver.h"
#include "recorder/files.h"
#include "recorder/nvml.h"
#include "recorder/process.h"
#include "recorder/signals.h"
#include "recorder/stacks/frame_rule.h"
#include "recorder/stacks/native_memo.h"
#include "recorder/stacks/python_runtime.h"
#include "recorder/trace_writer.h"
#include "recorder/traces.h"
#include "recorder/uncancellable.h"
#include "trace_format/size.h"

namespace whyoom::recorder {

constinit std::atomic<State> state{State::kIdle};
constinit std::atomic<bool> asleep{false};
constinit std::atomic<uint32_t> baselines_asked{0};

namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr auto kProducerPatience = 250ms;
constexpr auto kExitPatience = 5s;
constexpr auto kHookPatience = 5s;

enum class Mode { kFromStart, kDormant, kLoadedLate };

uint64_t unix_us() {
  using namespace std::chrono;
  return duration_cast<microseconds>(system_clock::now().time_since_epoch()).count();
}

struct Session {
  Session(Mode how, const fs::path& journal_stem, uint64_t slots, ControlPage* control)
      : mode(how),
        page(control),
        journal(map_journal(journal_stem, JournalRing::bytes_for(slots))),
        ring(journal.memory, slots, 0, kProducerPatience),
        writer(ring, journal.path) {}

  const Mode mode;
  const pid_t pid = getpid();
  ControlPage* const page;
  std::atomic<uint64_t> start = clock_us();
  const JournalMapping journal;
  JournalRing ring;
  TraceWriter writer;
  std::atomic<std::packaged_task<void()>*> errand = nullptr;  // for the writer's thread
  std::promise<void> written;
  std::atomic<bool> closing = false;
  std::atomic<bool> torn_down = false;
};

constinit Session* session = nullptr;
constinit std::mutex start_mutex;
constinit std::vector<std::string>* early_notes = nullptr;  // under start_mutex
constinit char launch_directory[PATH_MAX] = {};
constinit uint64_t launch_time = 0;

// Any thread may have stopped the recording meanwhile.
void change_state(State from, State to) { state.compare_exchange_strong(from, to); }

void run_writer() {
  try {
    session->writer.serve([] {
      if (const std::unique_ptr<std::packaged_task<void()>> errand{session->errand.exchange(nullptr)}) (*errand)();
      return state != State::kStopped;
    });
    if (session->closing && !session->journal.path.empty()) unlink(session->journal.path.c_str());
  } catch (const std::exception& error) {
    stop_recording(error.what());
  }
  session->written.set_value();
}

// Waits for it, and passes on what it throws.
void on_writer_thread(std::function<void()> work) {
  auto* errand = new std::packaged_task<void()>(std::move(work));
  std::future<void> done = errand->get_future();
  session->errand = errand;
  session->ring.wake_writer();
  while (done.wait_for(100ms) != std::future_status::ready) {
    if (state == State::kStopped) throw std::runtime_error("recording has stopped");
  }
  done.get();
}

void on_job_exit(int status, void* /*unused*/) {
  if (getpid() != session->pid) return;
  const Uncancellable uncancellable;
  stop_serving_requests();
  guarded([&] {
    stop_sampling();
    note_teardown({});
    observe(wire::Note::exit, [&](Fields& exit) { exit.add_int32(wire::Exit::status, status & 0xff); });
  });
}

std::string process_note(uint64_t journal_id, bool attached) {
  return encode_note(wire::Note::process, 0, [&](Fields& process) {
    describe_process(process);
    process.add_uint64(wire::Process::start_unix_us, unix_us() - now());
    process.add_uint64(wire::Process::launch_unix_us, launch_time);
    process.add_text(wire::Process::directory, launch_directory);
    process.add_text(wire::Process::journal_path, session->journal.path.native());
    process.add_uint64(wire::Process::journal_id, journal_id);
    if (attached) {
      process.add_uint64(wire::Process::attach_unix_us, unix_us());
      process.add_bool(wire::Process::missed_driver_blocks, session->mode == Mode::kLoadedLate);
    } else if (const char* run = getenv("WHYOOM_RUN_ID")) {
      process.add_text(wire::Process::run_id, run);
    }
  });
}

// Each trace gives the journal a new id, so that an earlier one does not take this one's records for its own.
void open_trace(const fs::path& trace, uint64_t max_size) {
  const uint64_t journal_id = unix_us() ^ (uint64_t{std::random_device()()} << 32);
  session->ring.set_id(journal_id);
  session->writer.open(trace, process_note(journal_id, session->mode != Mode::kFromStart), max_size);
}

void make_recording_session() {
  const char* output = getenv("WHYOOM_OUTPUT");
  const fs::path directory =
      fs::path(launch_directory) / (output != nullptr && *output != 0 ? output : "whyoom-traces");
  const uint64_t max_size = max_size_from_environment();
  const fs::path trace = create_trace(fs::absolute(directory), trace_stem());
  try {
    session = new Session(Mode::kFromStart, trace, JournalRing::slots_within(max_size), make_control_page());
    open_trace(trace, max_size);
  } catch (const std::exception&) {
    unlink(trace.c_str());
    if (session != nullptr) unlink(session->journal.path.c_str());
    throw;
  }
  if (session->page != nullptr) session->page->trace.set(trace.native());
}

void make_waiting_session(Mode mode) {
  ControlPage* page = make_control_page();
  if (page == nullptr) throw std::runtime_error("no file can be mapped in /dev/shm or the temporary folder");
  page->status.store(ControlPage::kWaiting);
  std::error_code error;
  const fs::path temporary = fs::temp_directory_path(error);
  const fs::path stem = fs::absolute(error ? "/tmp" : temporary) / private_name("whyoom.");
  session = new Session(mode, stem, JournalRing::slots_within(kDefaultMaxSize), page);
  session->writer.set_process(process_note(0, false));
}

void open_session(Mode mode, LateWork work) {
  mode == Mode::kFromStart ? make_recording_session() : make_waiting_session(mode);
  hook_python();
  start_background_thread("whyoom-writer", run_writer);
  if (early_notes != nullptr) {
    for (std::string& note : *early_notes) record_note(std::move(note), NoteKind::kDefinition);
  }
  asleep = mode == Mode::kDormant;
  change_state(State::kIdle, mode == Mode::kLoadedLate ? State::kDetached : State::kRecording);
  if (on_exit(on_job_exit, nullptr) != 0) stop_serving_requests();  // it is exiting already
  mode == Mode::kFromStart ? start_sampling() : start_serving_requests(*session->page, work);
  if (session->page == nullptr) return;
  session->page->journal.set(session->journal.path.native());
  session->page->magic = kControlMagic;
}

bool wait_for_hooks() {
  const auto deadline = std::chrono::steady_clock::now() + kHookPatience;
  while (RunningHook::any() && std::chrono::steady_clock::now() < deadline) std::this_thread::sleep_for(100us);
  return !RunningHook::any();
}

// Relative paths mean what they meant when the job was started, wherever it goes afterwards.
[[gnu::constructor(101)]] void remember_launch() {
  if (launch_time != 0) return;
  const int job_errno = errno;
  if (getcwd(launch_directory, sizeof launch_directory) == nullptr) launch_directory[0] = 0;
  launch_time = unix_us();
  errno = job_errno;
}

// This runs after the job's exit handlers, so what they free is recorded too.
[[gnu::destructor]] void close_session() {
  if (session == nullptr || getpid() != session->pid) {
    state = State::kStopped;
    return;
  }
  session->closing = state != State::kStopped;
  state = State::kStopped;
  if (session->closing) {
    session->ring.wake_writer();
    session->written.get_future().wait_for(kExitPatience);
  }
  if (session->page != nullptr) session->page->status.publish(ControlPage::kExited);
  remove_control_page();
}

void start_once(Mode mode, LateWork work) {
  // CUDA cannot be used after a fork, and the child's frees are not the parent's.
  pthread_atfork(nullptr, nullptr, [] { state = State::kStopped; });
  // Before the lock: a thread inside dlopen holds the loader's, and may be on its way here.
  if (!load_unwinder()) warn("Native stacks are missing: libunwind.so.8 could not be loaded.");
  if (const std::string problem = find_python(); !problem.empty()) warn("Python stacks are missing: " + problem + ".");
  load_driver();
  load_nvml();

  const std::lock_guard lock(start_mutex);
  if (state != State::kIdle) return;
  remember_launch();  // another library's constructor may use CUDA before ours has run
  open_session(mode, work);
}

}  // namespace

void start_session() {
  const int job_errno = errno;
  const Uncancellable uncancellable;
  try {
    start_once(is_switched_on("WHYOOM_DORMANT") ? Mode::kDormant : Mode::kFromStart, {});
  } catch (const std::exception& error) {
    stop_recording(error.what());
  }
  errno = job_errno;
}

void start_detached_session(LateWork work) {
  if (state == State::kStopped || (state == State::kIdle && session != nullptr))
    throw std::runtime_error("whyoom has stopped in it");
  if (state == State::kIdle) start_once(Mode::kLoadedLate, work);
}

fs::path begin_trace(const fs::path& directory, uint64_t max_size) {
  const bool from_nothing = session->mode == Mode::kLoadedLate;
  if (!wait_for_hooks()) throw std::runtime_error("a thread is still busy with the last trace. Try again");
  fs::path trace = create_trace(directory, trace_stem());
  try {
    on_writer_thread([=] {
      if (from_nothing) {
        session->writer.forget_blocks();
        session->start = clock_us();
      }
      open_trace(trace, max_size);
    });
  } catch (const std::exception&) {
    unlink(trace.c_str());
    throw;
  }
  if (from_nothing) ++baselines_asked;
  NativeMemo::invalidate_all();
  asleep = false;
  change_state(State::kDetached, State::kRecording);
  start_sampling();
  return trace;
}

void end_trace() {
  stop_sampling();
  if (session->mode == Mode::kLoadedLate) {
    change_state(State::kRecording, State::kDetached);
    wait_for_hooks();
  }
  observe(wire::Note::exit, [](Fields& exit) { exit.add_bool(wire::Exit::detached, true); });
  on_writer_thread([] {
    // A dormant job's threads go on, and one may be in the middle of a record that comes before ours.
    const uint64_t end = session->ring.head();
    for (int tries = 0; !session->writer.drain() && session->ring.tail() < end && tries < 5000; ++tries) {
      std::this_thread::sleep_for(1ms);
    }
    session->writer.close();
    session->ring.set_id(0);
  });
  asleep = session->mode == Mode::kDormant;
}

void stop_recording(const char* reason) {
  const Uncancellable uncancellable;
  const State before = state.exchange(State::kStopped);
  if (before == State::kStopped) return;
  if (session != nullptr) {
    session->ring.abandon();
    session->ring.wake_writer();
  }
  if (session != nullptr && session->page != nullptr) {
    session->page->problem.set(reason);
    session->page->status.publish(ControlPage::kStopped);
    session->page->magic = kControlMagic;
  }
  print_stop_line(reason);
}

uint64_t now() {
  const uint64_t start = session->start.load(std::memory_order_relaxed);
  return std::max(clock_us(), start) - start;
}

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
  if (state == State::kStopped) return;
  const int job_errno = errno;
  try {
    record_note(std::move(note), NoteKind::kDefinition);
  } catch (const std::exception& error) {
    stop_recording(error.what());
  }
  errno = job_errno;
}

void warn(std::string_view text) {
  observe_eventually(wire::Note::warning, [&](Fields& warning) { warning.add_text(wire::Warning::text, text); });
}

void warn_in_this_trace(std::string_view text) {
  if (baseline_number() == 0) return warn(text);
  // Only those at time 0 are carried over.
  guarded([&] {
    const auto fill = [&](Fields& warning) { warning.add_text(wire::Warning::text, text); };
    record_note(encode_note(wire::Note::warning, now() + 1, fill), NoteKind::kObservation);
  });
}

void note_teardown(std::span<const std::string> exception_types) {
  if (session->torn_down.exchange(true)) return;
  observe(wire::Note::teardown, [&](Fields& teardown) {
    for (const std::string& type : exception_types) teardown.add_text(wire::Teardown::exception, type);
  });
}

}  // namespace whyoom::recorder
