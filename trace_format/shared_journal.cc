#include "trace_format/shared_journal.h"

#include <sys/mman.h>

#include <algorithm>
#include <random>

namespace whyoom {
namespace {

constexpr uint32_t kKeyPrefix = 0x7779;  // "wy"

bool is_journal_key(uint32_t key) { return key >> 16 == kKeyPrefix; }

// 0 for a size that no journal has.
uint64_t slots_in(const shmid_ds& segment) {
  const uint64_t slots = (segment.shm_segsz - SharedJournal::bytes_for(0)) / sizeof(JournalSlot);
  return std::has_single_bit(slots) && SharedJournal::bytes_for(slots) == segment.shm_segsz ? slots : 0;
}

std::shared_ptr<void> map_segment(int id) {
  void* memory = shmat(id, nullptr, 0);
  return memory != MAP_FAILED ? std::shared_ptr<void>(memory, shmdt) : nullptr;
}

}  // namespace

SharedJournal SharedJournal::create(uint64_t slots) {
  const size_t bytes = bytes_for(slots);
  for (std::random_device random;;) {
    const uint32_t key = kKeyPrefix << 16 | (random() & 0xffff);
    const int id = shmget(static_cast<key_t>(key), bytes, IPC_CREAT | IPC_EXCL | 0600);
    if (id < 0 && errno == EEXIST) continue;
    if (std::shared_ptr<void> memory = map_segment(id)) return {key, id, slots, std::move(memory)};
    shmctl(id, IPC_RMID, nullptr);
    break;
  }
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  return {0, -1, slots, {memory, [bytes](void* mapped) { munmap(mapped, bytes); }}};
}

std::optional<SharedJournal> SharedJournal::open(uint32_t key) {
  const int id = is_journal_key(key) ? shmget(static_cast<key_t>(key), 0, 0) : -1;
  shmid_ds segment{};
  if (id < 0 || shmctl(id, IPC_STAT, &segment) != 0 || slots_in(segment) == 0) return std::nullopt;
  std::shared_ptr<void> memory = map_segment(id);
  if (!memory) return std::nullopt;
  return SharedJournal(key, id, slots_in(segment), std::move(memory));
}

std::vector<SharedJournal::Orphan> SharedJournal::orphans() {
  constexpr std::chrono::seconds kLongestStart(60);
  std::vector<Orphan> found;
  shm_info usage{};
  for (int index = shmctl(0, SHM_INFO, reinterpret_cast<shmid_ds*>(&usage)); index >= 0; --index) {
    shmid_ds segment{};
    if (shmctl(index, SHM_STAT, &segment) < 0 || segment.shm_nattch != 0) continue;
    const auto key = static_cast<uint32_t>(segment.shm_perm.__key);
    if (!is_journal_key(key) || segment.shm_perm.uid != geteuid() || slots_in(segment) == 0) continue;
    const std::chrono::seconds age(time(nullptr) - segment.shm_ctime);
    // One that was never mapped may be just about to be.
    if (segment.shm_atime != 0 || age > kLongestStart) found.push_back({key, age});
  }
  std::ranges::sort(found, {}, &Orphan::age);
  return found;
}

}  // namespace whyoom
