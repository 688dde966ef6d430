#include "tests/sim/machine.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>

namespace sim {
namespace {

constexpr int kMaxProcesses = 256;
constexpr int kTableLock = kMaxProcesses;  // The bytes before it stand for the slots.

uint64_t Number(const char* variable) {
  const char* text = getenv(variable);
  return text ? strtoull(text, nullptr, 10) : 0;
}

struct flock OneByte(short type, int offset) {
  struct flock range = {};
  range.l_type = type;
  range.l_start = offset;
  range.l_len = 1;
  return range;
}

// Process-owned locks, since a forked child must not keep its parent's memory alive.
bool SetLock(int fd, int command, short type, int offset) {
  const struct flock range = OneByte(type, offset);
  while (fcntl(fd, command, &range) != 0) {
    if (errno != EINTR) return false;
  }
  return true;
}

class TableLock {
 public:
  explicit TableLock(int fd) : fd_(fd) { SetLock(fd_, F_SETLKW, F_WRLCK, kTableLock); }
  ~TableLock() { SetLock(fd_, F_SETLK, F_UNLCK, kTableLock); }

 private:
  int fd_;
};

// The file has no name. A process whose launcher closed the descriptor borrows that of the first process.
int OpenStateFile() {
  for (const std::string& process : {std::string("self"), std::to_string(Number("SIM_STATE_PID"))}) {
    const std::string path = "/proc/" + process + "/fd/" + std::to_string(Number("SIM_STATE_FD"));
    struct stat status;
    if (stat(path.c_str(), &status) == 0 && status.st_ino == Number("SIM_STATE_INODE")) {
      return open(path.c_str(), O_RDWR | O_CLOEXEC);
    }
  }
  return -1;
}

}  // namespace

const Options& GetOptions() {
  static const Options options = {
      .gpus = static_cast<int>(Number("SIM_GPUS")),
      .memory = Number("SIM_MEMORY"),
      .pinned = Number("SIM_PINNED"),
      .context = Number("SIM_CONTEXT"),
      .quota = Number("SIM_QUOTA"),
      .unlisted = Number("SIM_UNLISTED"),
      .driver = static_cast<int>(Number("SIM_DRIVER")),
      .pinned_error = static_cast<int>(Number("SIM_PINNED_ERROR")),
      .integrated = Number("SIM_INTEGRATED") != 0,
      .lazy_events = Number("SIM_LAZY_EVENTS") != 0,
      .locked_callbacks = Number("SIM_LOCKED_CALLBACKS") != 0,
      .refused_call = getenv("SIM_REFUSE"),
      .ledger = getenv("SIM_LEDGER"),
  };
  return options;
}

int DriverCudaVersion() {
  const int driver = GetOptions().driver;
  return driver >= 615 ? 13050 : driver >= 595 ? 13020 : driver >= 580 ? 13000 : 12020;
}

std::array<unsigned char, 16> CardUuid(int card) {
  std::array<unsigned char, 16> uuid = {0x51, 0x4d, 0, 0, 0xa1, 0xb2, 0x43, 0xc4, 0x85, 0xd6, 0xe7, 0xf8, 9, 10, 11};
  uuid[3] = uuid[15] = card;
  return uuid;
}

std::string CardUuidText(int card) {
  const auto uuid = CardUuid(card);
  std::string text = "GPU";
  for (size_t i = 0; i < uuid.size(); ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += "0123456789abcdef"[uuid[i] >> 4];
    text += "0123456789abcdef"[uuid[i] & 15];
  }
  return text;
}

struct Machine::Slot {
  std::atomic<int> pid;
  std::atomic<uint64_t> bytes[kMaxCards + 1];
  std::atomic<uint64_t> managed[kMaxCards];

  std::atomic<uint64_t>& On(int card) { return bytes[card - kHost]; }
};

struct Machine::Table {
  std::atomic<int> slots_ever_used;
  Slot slots[kMaxProcesses];
};

Machine* Machine::Open() {
  if (GetOptions().gpus == 0) return nullptr;
  const int fd = OpenStateFile();
  void* table = fd >= 0 && ftruncate(fd, sizeof(Table)) == 0
                    ? mmap(nullptr, sizeof(Table), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
                    : MAP_FAILED;
  if (table == MAP_FAILED) {
    fputs("sim: cannot reach the simulated GPUs: the command that scripts/sim started has to outlive this one\n",
          stderr);
    return nullptr;
  }
  return new Machine(fd, static_cast<Table*>(table));
}

bool Machine::Join() {
  const TableLock lock(fd_);
  for (int i = 0; i < kMaxProcesses; ++i) {
    if (IsAlive(i)) continue;
    for (auto& bytes : table_->slots[i].bytes) bytes = 0;
    for (auto& bytes : table_->slots[i].managed) bytes = 0;
    table_->slots[i].pid = getpid();
    if (i >= table_->slots_ever_used) table_->slots_ever_used = i + 1;
    own_slot_ = i;
    return SetLock(fd_, F_SETLK, F_WRLCK, i);
  }
  return false;
}

bool Machine::Take(int card, uint64_t bytes) {
  const TableLock lock(fd_);
  if (bytes > Available(card)) return false;
  table_->slots[own_slot_].On(card) += bytes;
  return true;
}

void Machine::Give(int card, uint64_t bytes) { table_->slots[own_slot_].On(card) -= bytes; }

void Machine::AddManaged(int card, uint64_t bytes) { table_->slots[own_slot_].managed[card] += bytes; }

uint64_t Machine::Available(int card) const {
  if (card == kHost) return GetOptions().pinned - Used(card);
  const uint64_t free = GetOptions().memory - Used(card);
  return GetOptions().quota ? std::min(free, GetOptions().quota - table_->slots[own_slot_].On(card)) : free;
}

uint64_t Machine::Used(int card) const {
  uint64_t used = card == kHost ? 0 : GetOptions().unlisted;
  for (int i = 0; i < table_->slots_ever_used; ++i) {
    if (table_->slots[i].On(card) && IsAlive(i)) used += table_->slots[i].On(card);
  }
  return used;
}

std::vector<ProcessUsage> Machine::Processes(int card) const {
  std::vector<ProcessUsage> processes;
  for (int i = 0; i < table_->slots_ever_used; ++i) {
    Slot& slot = table_->slots[i];
    if (slot.On(card) && IsAlive(i)) processes.push_back({slot.pid, slot.On(card) - slot.managed[card]});
  }
  return processes;
}

bool Machine::IsAlive(int slot) const {
  if (slot == own_slot_) return true;
  // Unlike F_GETLK this also sees this process's own lock, which NVML's copy of the class needs.
  struct flock range = OneByte(F_WRLCK, slot);
  return fcntl(fd_, F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
}

}  // namespace sim
