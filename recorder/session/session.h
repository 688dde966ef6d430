// The recording of this process. It starts at the first use of CUDA memory, or at the first attach. It has one journal
// and one set of ids, however many traces it writes.
//
// Rules for code that runs in the job: globals are constant-initialised and never destroyed; no lock is held across
// the loader or Python; the job's exceptions pass through hooks untouched.
#pragma once

#include <atomic>
#include <cerrno>
#include <exception>
#include <functional>
#include <span>

#include "recorder/journal/spill.h"
#include "trace_format/note.h"

namespace whyoom::recorder {

enum class State {
  kIdle,
  kRecording,
  kDetached,  // hooks do nothing until the next attach
  kStopped,   // for good
};
extern constinit std::atomic<State> state;

// Set while events keep the live table and go to no trace, so that they need no stack.
extern constinit std::atomic<bool> asleep;
inline bool dormant() { return asleep.load(std::memory_order_relaxed); }

// Incremented when recording resumes. Each pool must then record its live blocks again. It stays 0 in a job
// that was started under whyoom. It does not change inside guarded().
extern constinit std::atomic<uint32_t> baselines_asked;
inline uint32_t baseline_number() { return baselines_asked.load(std::memory_order_relaxed); }

inline bool recording() { return state.load(std::memory_order_acquire) == State::kRecording; }

void start_session();

// Starts the session if this is the first use of CUDA.
inline bool begin_recording() {
  if (state.load(std::memory_order_acquire) == State::kIdle) [[unlikely]] {
    start_session();
  }
  return recording();
}

// Prints one line. The job runs on.
void stop_recording(const char* reason);

// Lets a detach wait for the hooks that are still at work. A job that was started under whyoom does not pay for it.
class RunningHook {
 public:
  RunningHook() : counted_(baseline_number() != 0) {
    if (counted_) [[unlikely]] {
      ++count;
    }
  }
  ~RunningHook() {
    if (counted_) [[unlikely]] {
      --count;
    }
  }
  RunningHook(const RunningHook&) = delete;
  RunningHook& operator=(const RunningHook&) = delete;

  bool too_late() const { return counted_ && state != State::kRecording; }
  static bool any() { return count != 0; }
  // In a forked child, which has none of the threads.
  static void forget_all() { count = 0; }

 private:
  alignas(64) static inline constinit std::atomic<int> count{0};

  bool counted_;
};

// Runs the recorder's own work inside a hook, if it is recording. The job sees neither its errno nor its exceptions.
template <class Work>
void guarded(const Work& work) {
  if (!recording()) return;
  const RunningHook running;
  if (running.too_late()) return;
  const int job_errno = errno;
  try {
    work();
  } catch (const std::exception& error) {
    stop_recording(error.what());
  }
  errno = job_errno;
}

// For what is learned before the job uses CUDA memory: the note waits for a session, and does not start one.
void record_note_eventually(std::string note);

template <class Fill>
void observe_eventually(uint32_t body, const Fill& fill) {
  record_note_eventually(encode_note(body, 0, fill));
}

// Tells the report's reader what this trace, and each later one, lacks.
void warn(std::string_view text);
void warn_in_this_trace(std::string_view text);

// All that follows needs a session.

uint64_t now();
bool spilling();

// Gives the event its time.
void record(Event event);
void record_note(std::string note, NoteKind kind);
// Waits briefly until all records so far are in the trace, which outlives a container and a machine.
void write_now();

template <class Fill>
void observe(uint32_t body, const Fill& fill) {
  record_note(encode_note(body, now(), fill), NoteKind::kObservation);
}

// The first call counts.
void note_teardown(std::span<const std::string> exception_types);

}  // namespace whyoom::recorder
