#include "recorder/journal/journal_ring.h"

#include <stdexcept>
#include <thread>
#include <utility>

#include "recorder/session/uncancellable.h"

namespace whyoom::recorder {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kMostTurnsMissed = 20;
constexpr size_t kMaxSpilledRecords = 1 << 18;  // about 50 MiB

}  // namespace

JournalRing::JournalRing(const SharedJournal& journal, uint64_t id, std::chrono::milliseconds patience)
    : header_(&journal.header()), slots_(journal.slots().data()), count_(journal.slots().size()), patience_(patience) {
  *header_ = {.magic = kJournalMagic, .id = id, .slots = count_, .spill_at = JournalHeader::kNoSpill};
  sem_init(&work_, 0, 0);
}

template <class AddToSpill>
std::optional<uint64_t> JournalRing::reserve_or_spill(uint64_t slots, const AddToSpill& add) {
  if (const auto sequence = try_reserve(slots)) return sequence;
  const Uncancellable uncancellable;
  if (!spilling()) wake_writer();
  // Other threads may take all the room that the writer makes, and that is no sign of a writer that is stuck.
  const Clock::time_point start = Clock::now();
  Clock::time_point moved = start;
  for (uint64_t seen = tail(); !spilling();) {
    const Clock::time_point time = Clock::now();
    if (const auto sequence = try_reserve(slots)) return sequence;
    if (const uint64_t freed = tail(); std::exchange(seen, freed) != freed) moved = time;
    if (time - moved >= patience_ || time - start >= kMostTurnsMissed * patience_) break;
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  const std::lock_guard lock(spill_mutex_);
  if (const auto sequence = try_reserve(slots)) return sequence;
  const uint64_t head = __atomic_fetch_or(&header_->head, JournalHeader::kClosed, __ATOMIC_ACQ_REL);
  if ((head & JournalHeader::kClosed) == 0) wake_writer();
  if (header_->spill_at == JournalHeader::kNoSpill) store(header_->spill_at, head & ~JournalHeader::kClosed);
  if (spill_.size() >= kMaxSpilledRecords) throw std::runtime_error("the trace cannot be written fast enough");
  add(spill_);
  return std::nullopt;
}

void JournalRing::append_slowly(const Event& event) {
  if (const auto sequence = reserve_or_spill(1, [&](Spill& spill) { spill.add(event); })) {
    slot(*sequence).publish(*sequence, event);
  }
}

void JournalRing::append_note(std::string note, NoteKind kind) {
  const uint64_t parts = NotePart::slots_for(note.size());
  const auto first = reserve_or_spill(parts, [&](Spill& spill) { spill.add_note(std::move(note), kind); });
  for (uint64_t index = 0; first && index < parts; ++index) {
    NotePart part{index == 0 ? NotePart::kFirst : NotePart::kLater, static_cast<uint32_t>(note.size()), {}};
    note.copy(part.bytes, NotePart::kBytes, index * NotePart::kBytes);
    slot(*first + index).publish(*first + index, part);
  }
}

void JournalRing::wait_for_work(std::chrono::milliseconds longest) {
  const std::chrono::nanoseconds end = (std::chrono::system_clock::now() + longest).time_since_epoch();
  const timespec deadline{end.count() / 1'000'000'000, end.count() % 1'000'000'000};
  sem_timedwait(&work_, &deadline);
}

std::optional<Spill> JournalRing::take_spill() {
  const std::lock_guard lock(spill_mutex_);
  if (!spilling() || tail() != head()) return std::nullopt;
  store(header_->head, head());
  return std::exchange(spill_, {});
}

void JournalRing::spill_written() {
  const std::lock_guard lock(spill_mutex_);
  store(header_->spill_at, spilling() ? head() : JournalHeader::kNoSpill);
}

}  // namespace whyoom::recorder
