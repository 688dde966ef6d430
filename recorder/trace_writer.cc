#include "recorder/trace_writer.h"

namespace whyoom::recorder {

bool TraceWriter::drain() {
  const uint64_t head = ring_.head();
  const uint64_t reached = copy_slots(ring_.slots(), ring_.tail(), head, Unfinished::kStop, chunk_);
  if (!chunk_.empty()) write_chunk(reached);
  ring_.release_up_to(reached);

  if (const std::optional<Spill> spill = ring_.take_spill()) {
    spill->copy_to(chunk_);
    write_chunk(reached);
    ring_.spill_written();
    write_checkpoint();
  }
  // Checkpoints must stay a small share of the trace, however many blocks are live.
  constexpr uint64_t kEventsPerLiveBlock = 32;
  uint64_t live_blocks = 0;
  for (const HeapState& heap : table_.heaps()) live_blocks += heap.blocks().size();
  if (events_since_checkpoint_ >= std::max(checkpoint_interval_, live_blocks * kEventsPerLiveBlock)) write_checkpoint();
  return reached == head;
}

void TraceWriter::write_chunk(uint64_t journal_end) {
  for (const Event& event : chunk_.events()) table_[event.heap].apply(event);
  events_since_checkpoint_ += chunk_.events().size();
  sink_(chunk_.finish(journal_end));
}

void TraceWriter::write_checkpoint() {
  sink_(chunk_.checkpoint(table_.checkpoint(), ring_.tail()));
  events_since_checkpoint_ = 0;
}

}  // namespace whyoom::recorder
