// Charging the cards, and the ledger that tests compare traces with.
#include <fcntl.h>
#include <unistd.h>

#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "tests/sim/driver/driver.h"

namespace sim::driver {
namespace {

uint64_t pinned_bytes;
uint64_t page_table_bytes;

// A discrete card holds the page tables of pinned memory, 2 MiB for each GiB. An integrated one holds the memory.
uint64_t DeviceCostOfPinned(uint64_t bytes) { return GetOptions().integrated ? bytes : bytes / (1024 * kMiB) * kPage; }

bool SetPinnedBytes(uint64_t bytes) {
  const uint64_t cost = DeviceCostOfPinned(bytes);
  if (cost > page_table_bytes && !TheMachine().Take(CardOf(0), cost - page_table_bytes)) return false;
  if (cost < page_table_bytes) TheMachine().Give(CardOf(0), page_table_bytes - cost);
  page_table_bytes = cost;
  pinned_bytes = bytes;
  return true;
}

// Anonymous pages, less those that are counted as pinned.
uint64_t OrdinaryMemory() {
  uint64_t pages[3] = {};  // mapped, resident, and resident from files
  std::ifstream("/proc/self/statm") >> pages[0] >> pages[1] >> pages[2];
  const uint64_t bytes = (pages[1] - pages[2]) * getpagesize();
  return bytes - std::min(bytes, pinned_bytes);
}

int OpenLedger() {
  const char* path = GetOptions().ledger;
  if (!path || !*path) return -1;
  const int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
  if (fd < 0) perror("sim: cannot open the ledger");
  return fd;
}

}  // namespace

// In coarse steps, so that a small program's figures are exact. What does not fit is taken to be swapped out.
void ChargeOrdinaryMemory() {
  constexpr uint64_t kStep = 128 * kMiB;
  if (!GetOptions().integrated) return;
  static const uint64_t at_start = OrdinaryMemory();
  static uint64_t charged = 0;
  TheMachine().Give(CardOf(0), charged);
  charged = std::min((std::max(OrdinaryMemory(), at_start) - at_start) / kStep * kStep,
                     GetOptions().memory - TheMachine().Used(CardOf(0)));
  if (!TheMachine().Take(CardOf(0), charged)) charged = 0;
}

bool Charge(int device, uint64_t bytes) {
  ChargeOrdinaryMemory();
  if (device != kHost) return TheMachine().Take(CardOf(device), bytes);
  if (!TheMachine().Take(kHost, bytes)) return false;
  if (SetPinnedBytes(pinned_bytes + bytes)) return true;
  TheMachine().Give(kHost, bytes);
  return false;
}

void Refund(int device, uint64_t bytes) {
  TheMachine().Give(CardOf(device), bytes);
  if (device == kHost) SetPinnedBytes(pinned_bytes - bytes);
}

CUresult TakeOverhead(CUcontext context, uint64_t bytes) {
  const bool fits = Charge(context->device, bytes);
  if (fits) context->overhead += bytes;
  return Record(Op::kOther, Kind::kDevice, context->device, AddressOf(context), bytes,
                fits ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY);
}

void GiveOverhead(CUcontext context, uint64_t bytes) {
  Refund(context->device, bytes);
  context->overhead -= bytes;
  Record(Op::kOther, Kind::kDevice, context->device, AddressOf(context), bytes);
}

CUresult Record(Op op, Kind kind, int device, uint64_t address, uint64_t bytes, CUresult result) {
  static constexpr const char* kOps[] = {"alloc", "free", "refused", "other"};
  static constexpr const char* kKinds[] = {"device", "managed", "pinned",   "registered", "array",
                                           "async",  "vmm",     "imported", "graph"};
  static const int fd = OpenLedger();
  if (fd < 0) return result;
  char line[320];
  const int length =
      snprintf(line, sizeof line,
               R"({"pid":%d,"call":"%s","result":%d,"op":"%s","kind":"%s","device":%d,)"
               R"("address":%)" PRIu64 R"(,"bytes":%)" PRIu64 R"(,"device_used":%)" PRIu64 "}\n",
               getpid(), Call::Current().traced().name, result, kOps[static_cast<int>(op)],
               kKinds[static_cast<int>(kind)], device, address, bytes, TheMachine().Used(CardOf(device)));
  if (write(fd, line, length) != length) perror("sim: cannot write the ledger");
  return result;
}

CUresult Refuse(Kind kind, int device, uint64_t bytes) {
  const auto error = device == kHost ? static_cast<CUresult>(GetOptions().pinned_error) : CUDA_ERROR_OUT_OF_MEMORY;
  return Record(Op::kRefused, kind, device, 0, bytes, error);
}

}  // namespace sim::driver
