#pragma once

#include <semaphore.h>

#include <algorithm>
#include <chrono>
#include <mutex>
#include <optional>

#include "recorder/journal/spill.h"
#include "trace_format/shared_journal.h"

namespace whyoom::recorder {

// The job's side of the journal: any number of producers, and one writer that frees slots.
// When the ring is full and the writer frees nothing for `patience`, it closes and producers use a Spill until the
// writer has caught up.
class JournalRing {
 public:
  // 8 MiB, or a quarter of what the trace and its journal may take if that is less.
  static constexpr uint64_t slots_within(uint64_t max_size) {
    return std::min<uint64_t>(1 << 17, std::bit_floor(max_size / 4 / sizeof(JournalSlot)));
  }

  JournalRing(const SharedJournal& journal, uint64_t id, std::chrono::milliseconds patience);

  // These throw when the spill, too, is full.
  void append(const Event& event) {
    if (const std::optional<uint64_t> sequence = try_reserve(1)) [[likely]] {
      slot(*sequence).publish(*sequence, event);
      // The writer's core has the next slots, and a store that waits for one would hold up the next reservation.
      __builtin_prefetch(&slot(*sequence + kSlotsAhead), 1);
    } else {
      append_slowly(event);
    }
  }
  void append_note(std::string note, NoteKind kind);

  bool spilling() const { return (load(header_->head) & JournalHeader::kClosed) != 0; }
  void abandon() { store(header_->abandoned, 1); }
  void set_id(uint64_t id) { store(header_->id, id); }
  size_t bytes() const { return SharedJournal::bytes_for(count_); }
  void wake_writer() { sem_post(&work_); }

  // The writer's calls.
  void wait_for_work(std::chrono::milliseconds longest);
  std::span<const JournalSlot> slots() const { return {slots_, count_}; }
  uint64_t head() const { return load(header_->head) & ~JournalHeader::kClosed; }
  uint64_t tail() const { return load(header_->tail); }
  uint64_t backlog() const { return head() - tail(); }
  void release_up_to(uint64_t sequence) { store(header_->tail, sequence); }
  // Opens the ring again, if it is closed and empty.
  std::optional<Spill> take_spill();
  void spill_written();

 private:
  static constexpr uint64_t kSlotsAhead = 4;

  static uint64_t load(const uint64_t& word) { return __atomic_load_n(&word, __ATOMIC_ACQUIRE); }
  static void store(uint64_t& word, uint64_t value) { __atomic_store_n(&word, value, __ATOMIC_RELEASE); }
  JournalSlot& slot(uint64_t sequence) { return slots_[sequence & (count_ - 1)]; }

  std::optional<uint64_t> try_reserve(uint64_t slots) {
    uint64_t head = load(header_->head);
    do {
      if (head + slots > tail() + count_) return std::nullopt;  // also when kClosed is set
    } while (
        !__atomic_compare_exchange_n(&header_->head, &head, head + slots, true, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE));
    // Once in each quarter of the ring.
    if (((head + slots) ^ head) >= count_ / 4) [[unlikely]] {
      wake_writer();
    }
    return head;
  }
  void append_slowly(const Event& event);
  template <class AddToSpill>
  std::optional<uint64_t> reserve_or_spill(uint64_t slots, const AddToSpill& add);

  JournalHeader* header_;
  JournalSlot* slots_;
  uint64_t count_;
  std::chrono::milliseconds patience_;
  sem_t work_{};
  std::mutex spill_mutex_;  // also guards setting and clearing kClosed
  Spill spill_;
};

}  // namespace whyoom::recorder
