// The simulated cards, as all processes under one scripts/sim see them. The driver and NVML each link a copy.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace sim {

constexpr uint64_t kMiB = 1 << 20;
constexpr int kMaxCards = 16;
constexpr int kHost = -1;  // In place of a card or a device: pinned host memory.

struct Options {
  int gpus;
  uint64_t memory;
  uint64_t pinned;
  uint64_t context;
  uint64_t quota;
  uint64_t unlisted;
  int driver;  // 535 for 535.54
  int pinned_error;
  bool integrated;
  bool lazy_events;
  bool locked_callbacks;
  const char* refused_call;
  const char* ledger;
};

// What scripts/sim put in the environment.
const Options& GetOptions();

// The newest CUDA that the driver takes.
int DriverCudaVersion();

constexpr char kCardName[] = "Simulated GPU";
std::array<unsigned char, 16> CardUuid(int card);
std::string CardUuidText(int card);
inline int CardPciBus(int card) { return 0x10 + card; }

struct ProcessUsage {
  int pid;
  uint64_t bytes;
};

// A file with a slot for each process that uses CUDA. A slot counts only while its process holds a lock on it, so the
// kernel releases a process's memory however it dies.
class Machine {
 public:
  // Null outside scripts/sim.
  static Machine* Open();

  // Takes a slot, which Take and Give need. Those two are for one thread at a time.
  bool Join();
  bool Take(int card, uint64_t bytes);
  void Give(int card, uint64_t bytes);

  // NVML leaves managed memory out of a process's figure. The bytes wrap around, to take some away.
  void AddManaged(int card, uint64_t bytes);

  uint64_t Used(int card) const;
  // What this process may still take.
  uint64_t Available(int card) const;
  std::vector<ProcessUsage> Processes(int card) const;

 private:
  struct Slot;
  struct Table;

  Machine(int fd, Table* table) : fd_(fd), table_(table) {}
  bool IsAlive(int slot) const;

  int fd_;
  Table* table_;
  int own_slot_ = -1;
};

}  // namespace sim
