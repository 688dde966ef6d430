#pragma once

#include <optional>

#include "trace_format/columns.h"
#include "trace_format/trace.pb.h"

namespace whyoom {

// trace.proto's Chunk, as it is read. Using one again keeps its room.
class TraceChunk {
 public:
  TraceChunk() = default;
  TraceChunk(const TraceChunk&) = delete;
  TraceChunk& operator=(const TraceChunk&) = delete;

  // Where the encoded message goes, before parse().
  std::string& bytes() { return bytes_; }
  // Throws InputError, with a clause that says what is wrong.
  void parse();

  const Columns& events() const { return events_; }
  const std::optional<Columns>& checkpoint() const { return checkpoint_; }
  const google::protobuf::RepeatedPtrField<trace::Note>& notes() const { return notes_; }
  uint64_t journal_end() const { return journal_end_; }

 private:
  void add_note(std::string_view message);

  std::string bytes_;
  Columns events_;
  std::optional<Columns> checkpoint_;
  google::protobuf::RepeatedPtrField<trace::Note> notes_;
  uint64_t journal_end_ = 0;
};

std::vector<Event> aftermath_of(const trace::KeptMoment& kept);

}  // namespace whyoom
