// The journal: a ring of fixed slots in shared memory, which keeps the newest events when the job is killed.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>

#include "trace_format/event.h"

namespace whyoom {

class ChunkWriter;

inline constexpr char kJournalSuffix[] = ".journal";
inline constexpr char kThinnedCopySuffix[] = ".next";          // renamed over the trace once it is whole
inline constexpr uint64_t kJournalMagic = 0x316a6d6f6f796877;  // "whyoomj1"

// Sequence numbers count slots from the start of the run and never wrap.
struct alignas(64) JournalHeader {
  static constexpr uint64_t kClosed = uint64_t{1} << 63;
  static constexpr uint64_t kNoSpill = ~uint64_t{0};
  static constexpr uint64_t kMaxSlots = uint64_t{1} << 22;

  uint64_t magic;
  uint64_t id;                // Process.journal_id; 0 while no trace is open
  uint64_t slots;             // a power of two
  uint64_t tail;              // slots before this one are in the trace
  uint64_t spill_at;          // events that belong before this slot exist only in the job's memory
  uint64_t abandoned;         // recording stopped before the job did
  uint64_t unclaimed_since;   // Unix time at which a dead job's trace was first not found
  alignas(64) uint64_t head;  // the next slot to hand out, with kClosed while producers must spill instead

  bool valid() const { return magic == kJournalMagic && std::has_single_bit(slots) && slots <= kMaxSlots; }
};

// A note fills as many consecutive slots as it needs.
struct NotePart {
  static constexpr uint8_t kFirst = 0xff;
  static constexpr uint8_t kLater = 0xfe;
  static constexpr size_t kBytes = 48;
  static constexpr uint64_t slots_for(size_t length) { return (length + kBytes - 1) / kBytes; }

  uint8_t marker;  // where an Event has its kind
  uint32_t length;
  char bytes[kBytes];
};

// The stamp is written last, so a slot that was reserved but never finished can be told and skipped.
struct JournalSlot {
  uint64_t stamp;  // sequence number + 1
  std::byte payload[56];

  template <class T>
  void publish(uint64_t sequence, const T& value) {
    static_assert(sizeof value == sizeof payload);
    std::memcpy(payload, &value, sizeof payload);
    __atomic_store_n(&stamp, sequence + 1, __ATOMIC_RELEASE);
  }
  bool holds(uint64_t sequence) const { return __atomic_load_n(&stamp, __ATOMIC_ACQUIRE) == sequence + 1; }
  template <class T>
  T read() const {
    T value;
    std::memcpy(static_cast<void*>(&value), payload, sizeof value);
    return value;
  }
};

enum class Unfinished { kStop, kSkip };

// Adds the slots from `begin` up to `end` to `chunk`, until it has taken `enough`. Returns where it stopped.
uint64_t copy_slots(std::span<const JournalSlot> ring, uint64_t begin, uint64_t end, Unfinished unfinished,
                    ChunkWriter& chunk, uint64_t enough = JournalHeader::kMaxSlots);

// What a journal adds to a trace that has its slots before `journal_end`.
struct JournalTail {
  std::string chunk;  // as it would be appended; empty if there is nothing to add
  uint64_t end = 0;
  bool complete = false;  // the job recorded nothing after it
};
JournalTail read_tail(const JournalHeader& header, std::span<const JournalSlot> ring, uint64_t journal_end,
                      Unfinished unfinished);

inline constexpr int kUnknownEnding = -1;  // in place of a signal

struct JobExit {
  int status = 0;
  int signal = 0;
  bool of_launcher = false;
};

// The notes with which another process ends a trace. Without one, a trace whose journal is gone passes for a cut one.
std::string exit_note(const JobExit& exit);
std::string recording_stopped_note();

}  // namespace whyoom
