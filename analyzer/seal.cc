#include "analyzer/seal.h"

#include "analyzer/symbols/stacks.h"
#include "trace_format/note.h"
#include "trace_format/reader.h"

namespace whyoom {

void seal_trace(const std::filesystem::path& path, const std::optional<JobExit>& exit) {
  const TraceFile file(path);
  Catalog catalog;
  bool wrote_own_exit = false;
  TraceChunk chunk;
  for (size_t index = 0; index < file.chunk_count(); ++index) {
    file.read_chunk(index, chunk);
    for (const trace::Note& note : chunk.notes()) {
      catalog.add(note);
      wrote_own_exit |= note.has_exit();
    }
  }

  std::vector<std::string> notes;
  const TraceFile::Journal journal = file.journal();
  if (journal == TraceFile::Journal::kIncomplete || (journal == TraceFile::Journal::kAbsent && !wrote_own_exit)) {
    notes.push_back(
        encode_note(wire::Note::gap, 0, [](Fields& gap) { gap.add_bool(wire::Gap::recording_stopped, true); }));
  }
  // Without an Exit, a trace whose journal is gone would pass for one that was cut.
  if (exit || (!wrote_own_exit && journal == TraceFile::Journal::kComplete)) {
    const JobExit ending = exit.value_or(JobExit{.signal = kUnknownEnding});
    notes.push_back(encode_note(wire::Note::exit, 0, [&](Fields& fields) {
      fields.add_int32(wire::Exit::status, ending.status);
      fields.add_int32(wire::Exit::signal, ending.signal);
      fields.add_bool(wire::Exit::of_launcher, ending.of_launcher);
    }));
  }
  for (const trace::Note& note : Stacks(catalog).export_names()) notes.push_back(note.SerializeAsString());
  file.seal(notes);
}

}  // namespace whyoom
