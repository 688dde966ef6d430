#include "recorder/journal/spill.h"

#include "trace_format/note.h"

namespace whyoom::recorder {

void Spill::add(const Event& event) {
  if (first_time_ == 0) first_time_ = event.time;
  const std::array<uint64_t, 2> block{event.heap, event.address};
  auto born = block_records_.find(block);
  if (event.kind == EventKind::FREE && born != block_records_.end()) {
    for (const uint64_t serial : born->second) records_.erase(serial);
    lost_events_ += born->second.size() + 1;
    block_records_.erase(block);
    return;
  }
  if (event.kind == EventKind::ALLOC) {
    block_records_[block].push_back(next_serial_);
  } else if (born != block_records_.end() &&
             (event.kind == EventKind::FREE_REQUESTED || event.kind == EventKind::MAP)) {
    born.value().push_back(next_serial_);
  }
  records_[next_serial_++].event = event;
}

void Spill::add_note(std::string note, NoteKind kind) {
  if (kind == NoteKind::kObservation) block_records_.clear();
  records_[next_serial_++].note = std::move(note);
}

void Spill::copy_to(ChunkWriter& chunk) const {
  chunk.add_note(encode_note(wire::Note::gap, first_time_,
                             [&](Fields& gap) { gap.add_uint64(wire::Gap::lost_events, lost_events_); }));
  for (const auto& [serial, record] : records_) {
    if (record.note.empty()) {
      chunk.add(record.event);
    } else {
      chunk.add_note(record.note);
    }
  }
}

}  // namespace whyoom::recorder
