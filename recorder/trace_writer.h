#pragma once

#include <functional>
#include <string_view>

#include "recorder/journal_ring.h"
#include "trace_format/live_table.h"

namespace whyoom::recorder {

// Moves the journal's records into the trace, with a checkpoint now and then and after each gap.
class TraceWriter {
 public:
  using Sink = std::function<void(std::string_view)>;

  TraceWriter(JournalRing& ring, Sink sink, uint64_t checkpoint_interval = uint64_t{1} << 20)
      : ring_(ring), sink_(std::move(sink)), checkpoint_interval_(checkpoint_interval) {}

  // Writes every finished record. Returns false if it had to stop at an unfinished one.
  bool drain();

 private:
  void write_chunk(uint64_t journal_end);
  void write_checkpoint();

  JournalRing& ring_;
  Sink sink_;
  uint64_t checkpoint_interval_;
  ChunkWriter chunk_;
  LiveTable table_;
  uint64_t events_since_checkpoint_ = 0;
};

}  // namespace whyoom::recorder
