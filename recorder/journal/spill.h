#pragma once

#include <map>
#include <string>

#include "trace_format/chunk_writer.h"
#include "trace_format/hash_map.h"

namespace whyoom::recorder {

enum class NoteKind {
  kDefinition,
  kObservation,  // read against the blocks that were live when it was made
};

// Takes records while the journal is full. It stays small by dropping blocks that are freed again.
class Spill {
 public:
  void add(const Event& event);
  void add_note(std::string note, NoteKind kind);

  size_t size() const { return records_.size(); }
  // Adds a Gap note, then the records that are left.
  void copy_to(ChunkWriter& chunk) const;

 private:
  struct Record {
    Event event;
    std::string note;
  };

  std::map<uint64_t, Record> records_;                // by serial number
  TupleMap<2, std::vector<uint64_t>> block_records_;  // heap and address -> serials that a FREE would cancel
  uint64_t next_serial_ = 0;
  uint64_t lost_events_ = 0;
  uint64_t first_time_ = 0;
};

}  // namespace whyoom::recorder
