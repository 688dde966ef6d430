#pragma once

#include "recorder/journal/core_memory.h"
#include "recorder/session/note_keeper.h"

namespace whyoom::recorder {

// The trace that a core file holds: the process, the notes that last, and all that follows the last checkpoint but one.
class RecentTrace {
 public:
  // Starts again from `checkpoint`, which is empty if no block is live. `events` have been written before it.
  void restart(std::string_view process_note, std::string_view checkpoint, uint64_t events, uint64_t time,
               uint64_t journal_end);

  // Each note of a chunk is shown here before the chunk is added.
  void on_note(NoteView note);
  void add_chunk(std::string_view chunk, uint64_t journal_end) { memory_.append(chunk, journal_end); }
  void add_checkpoint(std::string_view checkpoint, uint64_t events, uint64_t time, uint64_t journal_end);

  // What a later trace needs of this one's notes, as chunks. Valid just after restart().
  std::string_view lasting_notes() const { return memory_.trace().substr(notes_begin_, notes_end_ - notes_begin_); }

  // All but the process's own chunk.
  std::string_view chunks() const { return memory_.trace().substr(notes_begin_); }

 private:
  static constexpr uint64_t kLastingNotesBudget = 8 << 20;

  struct Checkpoint {
    size_t begin = 0;
    size_t end = 0;
    uint64_t events = 0;
    uint64_t time = 0;
  };

  std::string describe_loss(uint64_t events, uint64_t time);

  ImageMemory memory_;
  size_t notes_begin_ = 0;
  size_t notes_end_ = 0;
  std::optional<Checkpoint> last_;  // absent until one follows a restart
  std::string notes_before_last_;   // those that so far stand only among events
  NoteKeeper notes_since_last_{kLastingNotesBudget};
  std::vector<std::string> caveats_;  // audits and warnings that hold until the next restart
  ChunkWriter chunk_;
};

}  // namespace whyoom::recorder
