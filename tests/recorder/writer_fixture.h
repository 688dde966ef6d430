#pragma once

#include <gtest/gtest.h>

#include <thread>

#include "recorder/journal/trace_writer.h"
#include "tests/offline/fixture.h"

namespace whyoom::recorder {

// A ring and a writer, with the definitions of the offline tests' imaginary job, and a journal.
class Recorder {
 public:
  Recorder(uint64_t slots, std::chrono::milliseconds patience, uint64_t max_size = kGiB);

  ~Recorder() { journal_.remove(); }
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  void note(uint64_t time, const std::function<void(trace::Note&)>& fill);
  // Runs the writer on a thread of its own for as long as `job` takes.
  void serve_during(const std::function<void()>& job);
  void open(const std::filesystem::path& trace, uint64_t max_size = kGiB) {
    writer.open(trace, process_note_, max_size);
  }

  const std::filesystem::path& path() const { return file_.path(); }

 private:
  ScratchFile file_{""};
  std::string process_note_;
  SharedJournal journal_;

 public:
  JournalRing ring;
  TraceWriter writer;
};

}  // namespace whyoom::recorder
