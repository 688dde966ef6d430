#include "trace_format/journal.h"

#include <algorithm>
#include <string>

#include "trace_format/chunk_writer.h"
#include "trace_format/note.h"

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
                    ChunkWriter& chunk, uint64_t enough) {
  for (const uint64_t first = begin; begin < end && begin - first < enough;) {
    const uint64_t count = copy_record(ring, begin, end, chunk);
    if (count == 0 && unfinished == Unfinished::kStop) break;
    begin += std::max<uint64_t>(count, 1);
  }
  return begin;
}

JournalTail read_tail(const JournalHeader& header, std::span<const JournalSlot> ring, uint64_t journal_end,
                      Unfinished unfinished) {
  const uint64_t end = std::min(header.head & ~JournalHeader::kClosed, header.spill_at);
  // The trace has lost its end.
  if (header.tail > journal_end || (end > journal_end && end - journal_end > ring.size()))
    return {{}, journal_end, false};
  ChunkWriter chunk;
  const uint64_t reached = copy_slots(ring, journal_end, end, unfinished, chunk);
  return {chunk.empty() ? "" : chunk.finish(reached), reached,
          header.spill_at == JournalHeader::kNoSpill && header.abandoned == 0};
}

std::string exit_note(const JobExit& exit) {
  return encode_note(wire::Note::exit, 0, [&](Fields& fields) {
    fields.add_int32(wire::Exit::status, exit.status);
    fields.add_int32(wire::Exit::signal, exit.signal);
    fields.add_bool(wire::Exit::of_launcher, exit.of_launcher);
  });
}

std::string recording_stopped_note() {
  return encode_note(wire::Note::gap, 0, [](Fields& gap) { gap.add_bool(wire::Gap::recording_stopped, true); });
}

}  // namespace whyoom
