// Where the journal lives: in System V shared memory. That outlives a killed job, as a mapped file would. Unlike a
// file it takes no disk, and nothing can truncate it, which would end the job with SIGBUS.
#pragma once

#include <sys/shm.h>

#include <memory>
#include <optional>
#include <vector>

#include "trace_format/control.h"
#include "trace_format/journal.h"

namespace whyoom {

// How a journal's name starts in /proc/PID/maps. The digits are the upper half of its key.
inline constexpr std::string_view kJournalMappingPrefix = "SYSV7779";

class SharedJournal {
 public:
  static constexpr size_t bytes_for(uint64_t slots) {
    return sizeof(JournalHeader) + slots * sizeof(JournalSlot) + sizeof(SharedText);
  }

  // Zeroed. Where the system has no segment to give, it is private memory with the key 0, and dies with the job.
  static SharedJournal create(uint64_t slots);
  // Nothing if this machine has no such journal that the user may read.
  static std::optional<SharedJournal> open(uint32_t key);

  struct Orphan {
    uint32_t key;
    std::chrono::seconds age;
  };
  // This user's journals whose processes have ended, the latest first.
  static std::vector<Orphan> orphans();

  uint32_t key() const { return key_; }
  JournalHeader& header() const { return *static_cast<JournalHeader*>(memory_.get()); }
  std::span<JournalSlot> slots() const { return {reinterpret_cast<JournalSlot*>(&header() + 1), slots_}; }
  // As the job sees it.
  SharedText& trace_path() const { return *reinterpret_cast<SharedText*>(slots().data() + slots_); }

  // The memory goes when the last process lets go of it.
  void remove() const { shmctl(id_, IPC_RMID, nullptr); }

 private:
  SharedJournal(uint32_t key, int id, uint64_t slots, std::shared_ptr<void> memory)
      : key_(key), id_(id), slots_(slots), memory_(std::move(memory)) {}

  uint32_t key_;
  int id_;
  uint64_t slots_;
  std::shared_ptr<void> memory_;
};

}  // namespace whyoom
