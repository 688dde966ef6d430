#include "analyzer/store/seal.h"

#include "analyzer/symbols/stacks.h"
#include "trace_format/files.h"
#include "trace_format/reader.h"

namespace whyoom {

bool seal_trace(const std::filesystem::path& path, const std::optional<JobExit>& exit) {
  const std::optional<Descriptor> lock = lock_trace(path, true);
  const TraceFile file(path);
  Catalog catalog;
  bool wrote_own_exit = false;
  bool was_refused = false;
  TraceChunk chunk;
  for (size_t index = 0; index < file.chunk_count(); ++index) {
    file.read_chunk(index, chunk);
    for (const trace::Note& note : chunk.notes()) {
      catalog.add(note);
      wrote_own_exit |= note.has_exit();
      was_refused |= note.has_refusal() && !note.refusal().inside_pool() && !note.refusal().harmless();
    }
  }

  std::vector<std::string> notes;
  const TraceFile::Journal journal = file.journal();
  if (journal == TraceFile::Journal::kIncomplete || (journal == TraceFile::Journal::kAbsent && !wrote_own_exit)) {
    notes.push_back(recording_stopped_note());
  }
  if (exit || (!wrote_own_exit && journal == TraceFile::Journal::kComplete)) {
    notes.push_back(exit_note(exit.value_or(JobExit{.signal = kUnknownEnding})));
  }
  for (const trace::Note& note : Stacks(catalog).export_names()) notes.push_back(note.SerializeAsString());
  file.seal(notes);
  return was_refused;
}

}  // namespace whyoom
