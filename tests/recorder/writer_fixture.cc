#include "tests/recorder/writer_fixture.h"

#include "trace_format/reader.h"

namespace whyoom::recorder {

Recorder::Recorder(uint64_t slots, std::chrono::milliseconds patience, uint64_t max_size)
    : journal_(SharedJournal::create(slots)), ring(journal_, Job::kJournalId, patience), writer(ring) {
  TraceChunk definitions;
  TraceFile(ScratchFile(Job().bytes()).path()).read_chunk(0, definitions);
  for (trace::Note note : definitions.notes()) {
    note.set_time(0);
    if (!note.has_process()) {
      ring.append_note(note.SerializeAsString(), NoteKind::kDefinition);
      continue;
    }
    note.mutable_process()->set_journal_key(journal_.key());
    process_note_ = note.SerializeAsString();
    open(path(), max_size);
  }
  writer.drain();
}

void Recorder::note(uint64_t time, const std::function<void(trace::Note&)>& fill) {
  trace::Note note;
  note.set_time(time);
  fill(note);
  ring.append_note(note.SerializeAsString(), NoteKind::kObservation);
}

void Recorder::serve_during(const std::function<void()>& job) {
  std::atomic<bool> done = false;
  const std::jthread thread([&] { writer.serve([&] { return !done; }); });
  job();
  done = true;
  ring.wake_writer();
}

}  // namespace whyoom::recorder
