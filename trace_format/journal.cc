#include "trace_format/journal.h"

#include <algorithm>
#include <string>

#include "trace_format/chunk_writer.h"

namespace whyoom {
namespace {

const JournalSlot& slot_at(std::span<const JournalSlot> ring, uint64_t sequence) {
  return ring[sequence & (ring.size() - 1)];
}

// Returns how many slots the record at `sequence` fills, or 0 if it is unfinished.
uint64_t copy_record(std::span<const JournalSlot> ring, uint64_t sequence, uint64_t end, ChunkWriter& chunk) {
  const JournalSlot& first = slot_at(ring, sequence);
  if (!first.holds(sequence)) return 0;
  const auto marker = static_cast<uint8_t>(first.payload[0]);
  if (marker == NotePart::kLater) return 0;
  if (marker != NotePart::kFirst) {
    chunk.add(first.read<Event>());
    return 1;
  }
  const size_t length = first.read<NotePart>().length;
  const uint64_t count = NotePart::slots_for(length);
  if (count == 0 || count > end - sequence) return 0;
  std::string note;
  for (uint64_t part = sequence; part < sequence + count; ++part) {
    if (!slot_at(ring, part).holds(part)) return 0;
    note.append(slot_at(ring, part).read<NotePart>().bytes, std::min(NotePart::kBytes, length - note.size()));
  }
  chunk.add_note(note);
  return count;
}

}  // namespace

uint64_t copy_slots(std::span<const JournalSlot> ring, uint64_t begin, uint64_t end, Unfinished unfinished,
                    ChunkWriter& chunk) {
  while (begin < end) {
    const uint64_t count = copy_record(ring, begin, end, chunk);
    if (count == 0 && unfinished == Unfinished::kStop) break;
    begin += std::max<uint64_t>(count, 1);
  }
  return begin;
}

}  // namespace whyoom
