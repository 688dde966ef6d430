#pragma once

#include <utility>

#include "trace_format/chunk_writer.h"
#include "trace_format/note.h"

namespace whyoom::recorder {

// Whether notes with this body describe one instant, and recur for as long as the job runs.
bool is_passing(uint32_t body);

// Packs the notes that outlive their events into chunks. Shapes are given up once half of `budget` is used, and stacks
// once all of it is: a trace may name a definition that it lacks.
class NoteKeeper {
 public:
  explicit NoteKeeper(uint64_t budget) : budget_(budget) {}

  void add(const NoteView& note);
  // The chunks that are full, and not yet taken.
  std::string take_packed() { return std::exchange(packed_, {}); }
  // The last one too.
  std::string take();
  uint64_t bytes_used() const { return used_; }

 private:
  void pack();

  uint64_t budget_;
  uint64_t used_ = 0;
  bool warned_ = false;
  ChunkWriter chunk_;
  std::string packed_;
};

}  // namespace whyoom::recorder
