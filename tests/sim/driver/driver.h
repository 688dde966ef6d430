// What the driver's files share. Each file defines one family of calls in namespace api; see generate.py.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <type_traits>

#include "tests/sim/driver/address_space.h"
#include "tests/sim/driver/call.h"
#include "tests/sim/machine.h"

namespace sim::driver {

constexpr uint64_t kPage = 2 * kMiB;
constexpr uint64_t kAlignment = 512;
constexpr uint64_t kPoolChunk = 32 * kMiB;
constexpr uint64_t kLargestRequest = 1ULL << 60;  // Anything up to this can be rounded without overflow.
constexpr int kMultiprocessors = 132;
constexpr int kThreadsPerMultiprocessor = 2048;
constexpr uint64_t kDefaultStack = 1024;

struct Capture;
struct Physical;

}  // namespace sim::driver

// Contexts are never deleted, so that a stale handle gives an error.
struct CUctx_st {
  int device = 0;  // First, for DeviceOfContext.
  unsigned flags = 0;
  std::atomic<uint64_t> id = 0;  // Zero while it is not active; a primary context gets a new one each time.
  int retains = 0;
  std::atomic<uint64_t> stack = sim::driver::kDefaultStack;
  uint64_t overhead = 0;                                      // Memory taken with no allocation call.
  std::map<uint64_t, sim::driver::AddressSpace> small_pages;  // By base address.
};

struct CUstream_st {
  CUcontext context = nullptr;  // Null in a default stream, which follows the current context.
  uint32_t id = 0;
  unsigned flags = 0;
  int priority = 0;
  std::atomic<sim::driver::Capture*> capture = nullptr;
};

namespace sim::driver {

// Never destroyed, since frameworks free memory from their own exit handlers.
template <class T>
T& Global() {
  static T* const instance = new T;
  return *instance;
}

// One lock for all memory state. Launches, events and context queries stay clear of it.
struct Lock : std::lock_guard<std::mutex> {
  Lock() : lock_guard(Global<std::mutex>()) {}
};

template <class T>
CUresult Answer(T* out, std::type_identity_t<T> value) {
  if (!out) return CUDA_ERROR_INVALID_VALUE;
  *out = value;
  return CUDA_SUCCESS;
}

inline uint64_t AddressOf(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

// devices.cc. A device is an ordinal in this process; a card is the machine's.
bool IsDevice(int device);
int CardOf(int device);
int DeviceOfCard(int card);      // Negative if it is hidden from this process.
int DeviceAt(CUmemLocation at);  // kHost for a host location, and below that for an invalid one.
Machine& TheMachine();

// contexts.cc
CUcontext CurrentContext();
CUresult CheckContext(CUcontext context = CurrentContext());
CUresult GrowStack(CUcontext context, uint64_t bytes);

// accounting.cc. The caller holds the lock.
enum class Kind { kDevice, kManaged, kPinned, kRegistered, kArray, kAsync, kVmm, kImported, kGraph };
enum class Op { kAlloc, kFree, kRefused, kOther };
void ChargeOrdinaryMemory();  // On an integrated card, what the process has taken from malloc since it started CUDA.
bool Charge(int device, uint64_t bytes);
void Refund(int device, uint64_t bytes);
CUresult TakeOverhead(CUcontext context, uint64_t bytes);
void GiveOverhead(CUcontext context, uint64_t bytes);
CUresult Record(Op op, Kind kind, int device, uint64_t address, uint64_t bytes, CUresult result = CUDA_SUCCESS);
CUresult Refuse(Kind kind, int device, uint64_t bytes);

// memory.cc. The caller holds the lock.
struct Block {
  Kind kind;
  int device;
  uint64_t bytes;
  uint64_t charged = 0;
  CUcontext context = nullptr;  // Null if it outlives contexts.
  CUmemoryPool pool = nullptr;
  Physical* physical = nullptr;
};
using Blocks = std::map<uint64_t, Block>;
using BlockEntry = Blocks::value_type;
inline Blocks& AllBlocks() { return Global<Blocks>(); }
BlockEntry* BlockAround(uint64_t address);
bool IsDeviceAddress(uint64_t address);
bool IsHostMemory(const Block& block);
uint64_t TakeAddresses(int device, uint64_t bytes, uint64_t alignment = kPage);
void GiveAddresses(int device, uint64_t address, uint64_t bytes, uint64_t alignment = kPage);
CUresult FreeDevicePointer(uint64_t address);
void FreeBlocksOf(CUcontext context);
void TouchManaged(BlockEntry& entry);

// arrays.cc, pools.cc, graphs.cc, virtual_memory.cc and sharing.cc. The caller holds the lock.
void FreeArraysOf(CUcontext context);
void ReturnToPool(uint64_t address, const Block& block);
void ReleasePoolSurplus();
void ReturnToGraphs(const Block& block);
CUresult CaptureAllocation(Capture& capture, int device, uint64_t bytes, CUdeviceptr* address);
CUresult CaptureFree(Capture& capture, uint64_t address);
Physical* RetainPhysical(CUmemGenericAllocationHandle handle);
void ReleasePhysical(Physical* physical);
CUresult Import(Block block, CUdeviceptr* address);

// sharing.cc. What one process tells another about memory that it shares.
struct Shared {
  uint64_t magic;
  int pid;
  int card;
  uint64_t address;
  uint64_t bytes;
};
Shared Share(int device, uint64_t address, uint64_t bytes);
CUresult WriteShareableHandle(const Shared& shared, CUmemAllocationHandleType type, void* handle);
CUresult ReadShareableHandle(void* handle, CUmemAllocationHandleType type, Shared& shared, int& device);

// streams.cc
struct Capture {
  uint64_t id;
  CUgraph graph;
  std::atomic<bool> active = true;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  bool spoiled = false;
};
CUstream_st& ResolveStream(CUstream stream);
CUcontext ContextOf(CUstream stream);
Capture* CaptureOf(CUstream stream);
CUresult Synchronize();
// For a call that is unsafe during capture: spoils those that this thread has not opted out of. Needs the lock.
CUresult CheckNoCapture();

// graphs.cc
CUgraph NewGraph();
void CaptureWork(Capture& capture);  // Takes the lock.

}  // namespace sim::driver
