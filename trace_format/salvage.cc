#include "trace_format/salvage.h"

#include "trace_format/chunk_stream.h"
#include "trace_format/chunk_writer.h"
#include "trace_format/files.h"
#include "trace_format/shared_journal.h"

namespace whyoom {
namespace {

// A trace that is not where its job left it may have been moved, or lie in another container. A reader that is given
// it still finds the journal by its key, so the latest few of those stay for a while.
constexpr size_t kMostUnclaimed = 8;
constexpr std::chrono::hours kLongestUnclaimed(1);

// Returns false if the file is some other trace.
bool append_journal(const SharedJournal& journal) {
  const std::filesystem::path path = journal.trace_path().get();
  if (!is_regular_file(path)) return false;
  const std::optional<Descriptor> lock = lock_trace(path, false);
  if (!lock || !SharedJournal::open(journal.key())) return true;  // another process was first
  ChunkStream chunks(path);
  uint64_t last = trace_preamble().size();
  const std::vector<NoteView>& notes = chunks.read(last).notes;
  if (notes.empty() || number_in(notes[0].fields, wire::Process::journal_id) != journal.header().id) return false;

  const uint64_t size = std::filesystem::file_size(path);
  uint64_t end = last;
  for (uint64_t next = 0; (next = chunks.end_of(end)) <= size;) last = std::exchange(end, next);
  const JournalTail tail =
      read_tail(journal.header(), journal.slots(), chunks.read(last).journal_end, Unfinished::kSkip);
  ChunkWriter ending;
  ending.add_note(tail.complete ? exit_note({.signal = kUnknownEnding}) : recording_stopped_note());
  write_end_of_file(path, end, tail.chunk + ending.finish(tail.end));
  unlink((path.native() + kThinnedCopySuffix).c_str());
  journal.remove();
  return true;
}

// Returns whether it is gone.
bool salvage(const SharedJournal& journal) try {
  if (journal.header().magic == kJournalMagic && journal.header().id != 0) return append_journal(journal);
  if (journal.header().magic == kJournalMagic || journal.header().magic == 0) journal.remove();  // no trace was open
  return true;
} catch (const std::exception&) {
  return false;
}

}  // namespace

void salvage_journals() noexcept try {
  size_t unclaimed = 0;
  for (const SharedJournal::Orphan& orphan : SharedJournal::orphans()) {
    const std::optional<SharedJournal> journal = SharedJournal::open(orphan.key);
    if (!journal || salvage(*journal)) continue;
    const auto now = std::chrono::seconds(time(nullptr));
    uint64_t& since = journal->header().unclaimed_since;
    if (since == 0) since = now.count();
    if (++unclaimed > kMostUnclaimed || now - std::chrono::seconds(since) > kLongestUnclaimed) journal->remove();
  }
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the journals stay for a later call
}

}  // namespace whyoom
