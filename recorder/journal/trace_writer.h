#pragma once

#include <atomic>
#include <functional>

#include "recorder/journal/bounded_file.h"
#include "recorder/journal/journal_ring.h"
#include "recorder/journal/recent_trace.h"
#include "trace_format/live_table.h"

namespace whyoom::recorder {

// WHYOOM_MAX_SIZE, or the default. Throws if it is no size.
uint64_t max_size_from_environment();

// A trace may begin at any checkpoint, so what is written only when it changes must be written again after each.
inline constinit std::atomic<uint64_t> checkpoints_written{0};

// Empties the journal into the live table, the core image and the open trace, if there is one. While the trace cannot
// be written, records wait in the journal, and then in its spill. Trouble that cannot pass throws.
class TraceWriter {
 public:
  explicit TraceWriter(JournalRing& ring) : ring_(ring) { restart_image(); }

  // Starts a trace in an empty file, with the definitions and the live blocks that are known so far. `max_size` covers
  // the journal too.
  void open(const std::filesystem::path& trace, std::string_view process_note, std::optional<uint64_t> max_size = {});
  void close();
  // For a process that has no trace yet, so that its core can be read.
  void set_process(std::string_view process_note);
  void forget_blocks();

  // Writes every finished record. Returns false if it had to stop at an unfinished one.
  bool drain();
  // For any thread. Waits briefly until what is recorded so far is in the trace.
  void write_now();
  // Throws the reason, if some of the trace could not be written.
  void check_written() const;
  // Drains, and keeps the trace within its size, until `go_on` returns false. `go_on` may call the functions above.
  void serve(const std::function<bool()>& go_on);

 private:
  bool drain_piece(uint64_t head);
  bool flush();
  void replace_lost_trace();
  std::string trace_start();
  void write_chunk();
  bool checkpoint_due() const;
  void write_checkpoint();
  std::string restart_image();
  void thin(const std::function<bool()>& go_on);

  JournalRing& ring_;
  ChunkWriter chunk_;
  LiveTable table_;
  RecentTrace recent_;
  std::shared_ptr<BoundedFile> file_;
  std::string process_note_;
  uint64_t taken_ = 0;        // journal slots before this one are in chunks, which may not be in the file yet
  bool spill_taken_ = false;  // and so is a spill
  std::atomic<bool> stalled_ = false;
  std::atomic<bool> hurried_ = false;
  uint64_t events_ = 0;
  uint64_t last_time_ = 0;
  uint64_t events_at_checkpoint_ = 0;
  uint64_t bytes_since_checkpoint_ = 0;
};

}  // namespace whyoom::recorder
