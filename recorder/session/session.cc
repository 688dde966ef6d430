#include "recorder/session/session.h"

#include <unistd.h>

#include <climits>
#include <cstring>
#include <future>
#include <random>
#include <thread>

#include "recorder/devices/devices.h"
#include "recorder/devices/driver.h"
#include "recorder/devices/nvml.h"
#include "recorder/devices/query_thread.h"
#include "recorder/journal/trace_writer.h"
#include "recorder/session/clock.h"
#include "recorder/session/control_page.h"
#include "recorder/session/definitions.h"
#include "recorder/session/fork_guard.h"
#include "recorder/session/loader.h"
#include "recorder/session/process.h"
#include "recorder/session/signals.h"
#include "recorder/session/traces.h"
#include "recorder/session/uncancellable.h"
#include "recorder/stacks/frame_rule.h"
#include "recorder/stacks/native_memo.h"
#include "recorder/stacks/python_runtime.h"
#include "trace_format/salvage.h"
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
  Session(Mode how, uint64_t slots)
      : mode(how), journal(SharedJournal::create(slots)), ring(journal, 0, kProducerPatience), writer(ring) {}

  const Mode mode;
  const pid_t pid = getpid();
  std::atomic<uint64_t> start = clock_us();
  const SharedJournal journal;
  JournalRing ring;
  TraceWriter writer;
  std::atomic<std::packaged_task<void()>*> task = nullptr;  // for the writer's thread
  std::promise<void> written;
  std::atomic<bool> exiting = false;
  std::atomic<bool> closing = false;
  std::atomic<bool> torn_down = false;
};

constinit Session* session = nullptr;
constinit JobControl* control = nullptr;
constinit std::mutex start_mutex;
// Under start_mutex. A detached session keeps them too, for the session of a child that starts CUDA.
constinit std::vector<std::string>* early_notes = nullptr;
constinit bool loaded_late = false;
constinit bool forked_after_recording = false;
constinit char launch_directory[PATH_MAX] = {};
constinit uint64_t launch_time = 0;

// Any thread may have stopped the recording meanwhile.
void change_state(State from, State to) { state.compare_exchange_strong(from, to); }

// By the time of an attach, nothing says what the job's descriptor 2 has become. The command tells the user instead.
void tell_user(const char* trouble, const char* outcome) {
  if (control != nullptr) control->update([&](ControlPage& page) { page.problem.set(trouble); });
  if (!loaded_late) print_line(trouble, outcome);
}

void run_writer() {
  salvage_journals();
  try {
    session->writer.serve([] {
      if (const std::unique_ptr<std::packaged_task<void()>> task{session->task.exchange(nullptr)}) (*task)();
      return state != State::kStopped;
    });
    if (!session->closing) return session->written.set_value();
    session->writer.check_written();
    session->journal.remove();
  } catch (const std::exception& error) {
    session->closing ? tell_user(error.what(), "the trace's end waits in memory for the next whyoom command")
                     : stop_recording(error.what());
  }
  session->written.set_value();
}

// Waits for it, and passes on what it throws.
void on_writer_thread(std::function<void()> work) {
  auto* task = new std::packaged_task<void()>(std::move(work));
  std::future<void> done = task->get_future();
  session->task = task;
  session->ring.wake_writer();
  while (done.wait_for(100ms) != std::future_status::ready) {
    if (state == State::kStopped) throw std::runtime_error("recording has stopped");
  }
  done.get();
}

void on_job_exit(int status, void* /*unused*/) {
  if (session == nullptr || getpid() != session->pid || session->exiting.exchange(true)) return;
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
    process.add_uint32(wire::Process::journal_key, session->journal.key());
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
  session->journal.trace_path().set(trace.native());
  session->ring.set_id(journal_id);
  session->writer.open(trace, process_note(journal_id, session->mode != Mode::kFromStart), max_size);
}

void close_trace() {
  session->writer.close();
  session->ring.set_id(0);
}

void make_recording_session() {
  const char* output = getenv("WHYOOM_OUTPUT");
  const fs::path directory =
      fs::path(launch_directory) / (output != nullptr && *output != 0 ? output : "whyoom-traces");
  const uint64_t max_size = max_size_from_environment();
  const fs::path trace = create_trace(fs::absolute(directory), trace_stem());
  try {
    session = new Session(Mode::kFromStart, JournalRing::slots_within(max_size));
    open_trace(trace, max_size);
  } catch (const std::exception&) {
    unlink(trace.c_str());
    if (session != nullptr) session->journal.remove();
    throw;
  }
  if (control != nullptr) control->update([&](ControlPage& page) { page.trace.set(trace.native()); });
}

void make_waiting_session(Mode mode) {
  if (control == nullptr) throw std::runtime_error("no file can be mapped in /dev/shm or the temporary folder");
  std::error_code error;
  const fs::path temporary = fs::temp_directory_path(error);
  control->update([&](ControlPage& page) {
    page.status.store(ControlPage::kWaiting);
    page.temporary_folder.set(fs::absolute(error ? "/tmp" : temporary).native());
  });
  session = new Session(mode, JournalRing::slots_within(kDefaultMaxSize));
  session->writer.set_process(process_note(0, false));
}

void open_session(Mode mode, LateWork work) {
  control = JobControl::make();
  mode == Mode::kFromStart ? make_recording_session() : make_waiting_session(mode);
  hook_python();
  start_background_thread("whyoom-writer", run_writer);
  if (mode == Mode::kLoadedLate || is_switched_on("WHYOOM_CUPTI")) start_query_thread();
  if (early_notes != nullptr) {
    for (const std::string& note : *early_notes) record_note(note, NoteKind::kDefinition);
  }
  asleep = mode == Mode::kDormant;
  change_state(State::kIdle, mode == Mode::kLoadedLate ? State::kDetached : State::kRecording);
  if (on_exit(on_job_exit, nullptr) != 0) stop_serving_requests();  // it is exiting already
  mode == Mode::kFromStart ? start_sampling() : start_serving_requests(*control, work);
  if (control != nullptr)
    control->update([](ControlPage& page) {
      page.journal_key = session->journal.key();
      page.magic = kControlMagic;
    });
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
  remember_standard_error();
  errno = job_errno;
}

// This runs after the job's exit handlers, so what they free is recorded too.
[[gnu::destructor]] void close_session() {
  if (has_forked_a_child()) salvage_journals();  // forked workers end with _exit or a signal
  const bool own = session != nullptr && getpid() == session->pid;
  if (state == State::kIdle && has_loaded("libcuda.so")) {
    if (const std::string shim = shim_ahead(); !shim.empty()) print_line(shim.c_str(), "nothing was recorded");
  }
  if (own) session->closing = state != State::kStopped;
  state = State::kStopped;
  if (own) {
    session->ring.wake_writer();
    if (session->closing) session->written.get_future().wait_for(kExitPatience);
  }
  if (control == nullptr || !control->is_own()) return;
  control->update([](ControlPage& page) {
    if (page.status != ControlPage::kStopped) page.status.store(ControlPage::kExited);
  });
  control->remove();
}

// CUDA cannot be used after a fork, and the child's frees are not the parent's. But a parent that was attached before
// it used CUDA has recorded nothing, so its child can start CUDA and be attached in turn.
void leave_session_to_parent() {
  const bool reusable = loaded_late && state != State::kStopped && !anything_is_defined() && start_mutex.try_lock();
  state = reusable ? State::kDetached : State::kStopped;
  forked_after_recording = !reusable;
  session = nullptr;
  control = nullptr;
  if (!reusable) return;
  start_mutex.unlock();
  RunningHook::forget_all();
  forget_parents_devices();
}

void load_libraries() {
  const ForkGuard guard;
  if (!load_unwinder()) warn("Native stacks are missing: libunwind.so.8 could not be loaded.");
  if (const std::string problem = find_python(); !problem.empty()) warn("Python stacks are missing: " + problem + ".");
  if (const std::string shim = shim_ahead(); !shim.empty()) warn("Driver calls may be missing: " + shim + ".");
  load_driver();
  load_nvml();
}

void start_once(Mode mode, LateWork work) {
  if (static constinit std::atomic<bool> watching{false}; !watching.exchange(true)) {
    pthread_atfork(nullptr, nullptr, leave_session_to_parent);
  }
  load_libraries();  // before the lock: a thread inside dlopen holds the loader's, and may be on its way here

  const std::lock_guard lock(start_mutex);
  if (session != nullptr || state == State::kStopped) return;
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

void check_is_not_forked() {
  if (forked_after_recording)
    throw std::runtime_error("it was forked from a process that had started CUDA, so it cannot use the GPU");
}

void start_detached_session(LateWork work) {
  if (state == State::kStopped || (state == State::kIdle && session != nullptr))
    throw std::runtime_error("whyoom has stopped in it");
  // Source files that changed since the job began, not just since the attach, may not be the ones that it runs.
  if (!std::exchange(loaded_late, true)) launch_time = unix_us() - process_age_us();
  if (session == nullptr) start_once(Mode::kLoadedLate, work);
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
      session->writer.check_written();
    });
  } catch (const std::exception&) {
    on_writer_thread(close_trace);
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
    close_trace();
  });
  asleep = session->mode == Mode::kDormant;
}

void stop_recording(const char* reason) {
  const Uncancellable uncancellable;
  if (state.exchange(State::kStopped) == State::kStopped) return;
  if (session != nullptr) {
    session->ring.abandon();
    session->ring.wake_writer();
  }
  tell_user(reason, "the job runs on unrecorded");
  if (control == nullptr) return;
  control->update([](ControlPage& page) {
    page.status.store(ControlPage::kStopped);
    page.magic = kControlMagic;
  });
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

void write_now() { session->writer.write_now(); }

void record_note_eventually(std::string note) {
  if (state == State::kIdle || (loaded_late && state != State::kStopped && !anything_is_defined())) {
    const std::lock_guard lock(start_mutex);
    if (early_notes == nullptr) early_notes = new std::vector<std::string>;
    early_notes->push_back(note);
    if (session == nullptr) return;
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
