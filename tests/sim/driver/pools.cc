// Stream-ordered memory. A pool takes whole chunks, and remaps pages, so it does not fragment.
#include <algorithm>
#include <cstring>
#include <list>

#include "tests/sim/driver/driver.h"

struct CUmemPoolHandle_st {
  int device = 0;
  uint64_t limit = 0;  // Zero for none.
  bool destroyed = false;
  uint64_t release_threshold = 0;
  uint64_t reserved = 0;
  uint64_t reserved_high = 0;
  uint64_t used = 0;
  uint64_t used_high = 0;
};

namespace sim::driver {
namespace {

using Pool = CUmemPoolHandle_st;

struct Pools {
  std::list<Pool> all;
  std::map<int, Pool*> defaults;  // By device, as is the next.
  std::map<int, Pool*> chosen;
};

Pool* NewPool(int device) { return &Global<Pools>().all.emplace_back(Pool{.device = device}); }

Pool* DefaultPool(int device) {
  Pool*& pool = Global<Pools>().defaults[device];
  return pool = pool ? pool : NewPool(device);
}

Pool* CurrentPool(int device) {
  Pool* pool = Global<Pools>().chosen[device];
  return pool && !pool->destroyed ? pool : DefaultPool(device);
}

bool IsValid(const Pool* pool) { return pool && !pool->destroyed; }

void Trim(Pool& pool, uint64_t keep) {
  if (keep >= pool.reserved) return;
  const uint64_t surplus = pool.reserved - RoundUp(std::max(keep, pool.used), kPoolChunk);
  if (surplus == 0) return;
  Refund(pool.device, surplus);
  pool.reserved -= surplus;
  Record(Op::kOther, Kind::kAsync, pool.device, AddressOf(&pool), surplus);
}

bool Reserve(Pool& pool, uint64_t bytes) {
  if (bytes > kLargestRequest) return false;
  const uint64_t needed = RoundUp(pool.used + bytes, kPoolChunk);
  if (needed <= pool.reserved) return true;
  if ((pool.limit && needed > pool.limit) || !Charge(pool.device, needed - pool.reserved)) return false;
  pool.reserved = needed;
  pool.reserved_high = std::max(pool.reserved_high, needed);
  return true;
}

CUresult Allocate(CUdeviceptr* address, uint64_t bytes, Pool& pool, CUstream stream) {
  if (!address || bytes == 0) return Answer(address, 0);
  if (Capture* capture = CaptureOf(stream)) return CaptureAllocation(*capture, pool.device, bytes, address);
  *address = Reserve(pool, bytes) ? TakeAddresses(pool.device, bytes, kAlignment) : 0;
  if (!*address) return Refuse(Kind::kAsync, pool.device, bytes);
  pool.used += bytes;
  pool.used_high = std::max(pool.used_high, pool.used);
  AllBlocks().emplace(*address, Block{.kind = Kind::kAsync, .device = pool.device, .bytes = bytes, .pool = &pool});
  return Record(Op::kAlloc, Kind::kAsync, pool.device, *address, bytes);
}

// Null for the attributes that are switches.
uint64_t* Counter(Pool& pool, CUmemPool_attribute attribute) {
  switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
      return &pool.release_threshold;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
      return &pool.reserved;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
      return &pool.reserved_high;
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
      return &pool.used;
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
      return &pool.used_high;
    default:
      return nullptr;
  }
}

bool IsReusePolicy(CUmemPool_attribute attribute) { return attribute < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD; }

}  // namespace

void ReturnToPool(uint64_t address, const Block& block) {
  GiveAddresses(block.device, address, block.bytes, kAlignment);
  block.pool->used -= block.bytes;
  Record(Op::kFree, Kind::kAsync, block.device, address, block.bytes);
  if (block.pool->destroyed) Trim(*block.pool, 0);
}

void ReleasePoolSurplus() {
  for (Pool& pool : Global<Pools>().all) Trim(pool, pool.release_threshold);
}

namespace api {

CUresult MemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream stream) {
  if (const CUresult error = CheckContext(ContextOf(stream))) return error;
  const Lock lock;
  return Allocate(address, bytes, *CurrentPool(ContextOf(stream)->device), stream);
}

CUresult MemAllocFromPoolAsync(CUdeviceptr* address, size_t bytes, CUmemoryPool pool, CUstream stream) {
  if (const CUresult error = CheckContext(ContextOf(stream))) return error;
  const Lock lock;
  return IsValid(pool) ? Allocate(address, bytes, *pool, stream) : CUDA_ERROR_INVALID_VALUE;
}

CUresult MemFreeAsync(CUdeviceptr address, CUstream stream) {
  if (const CUresult error = CheckContext(ContextOf(stream))) return error;
  const Lock lock;
  Capture* capture = CaptureOf(stream);
  return capture && address ? CaptureFree(*capture, address) : FreeDevicePointer(address);
}

CUresult MemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  if (!pool || !properties || DeviceAt(properties->location) < kHost) return CUDA_ERROR_INVALID_VALUE;
  const Lock lock;
  *pool = NewPool(DeviceAt(properties->location));
  (*pool)->limit = RoundUp(properties->maxSize, kPoolChunk);
  return CUDA_SUCCESS;
}

CUresult MemPoolDestroy(CUmemoryPool pool) {
  const Lock lock;
  if (!IsValid(pool) || pool == DefaultPool(pool->device)) return CUDA_ERROR_INVALID_VALUE;
  pool->destroyed = true;
  Trim(*pool, 0);
  return CUDA_SUCCESS;
}

CUresult MemPoolTrimTo(CUmemoryPool pool, size_t keep) {
  const Lock lock;
  if (!IsValid(pool)) return CUDA_ERROR_INVALID_VALUE;
  Trim(*pool, keep);
  return CUDA_SUCCESS;
}

CUresult MemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  const Lock lock;
  if (!IsValid(pool)) return CUDA_ERROR_INVALID_VALUE;
  if (const CUresult error = CheckNoCapture()) return error;
  if (IsReusePolicy(attribute)) return Answer(static_cast<int*>(value), 1);
  const uint64_t* counter = Counter(*pool, attribute);
  return counter ? Answer(static_cast<uint64_t*>(value), *counter) : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult MemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  const Lock lock;
  if (!IsValid(pool) || !value) return CUDA_ERROR_INVALID_VALUE;
  if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) {
    pool->release_threshold = *static_cast<uint64_t*>(value);
  } else if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH) {
    pool->reserved_high = pool->reserved;
  } else if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH) {
    pool->used_high = pool->used;
  } else if (!IsReusePolicy(attribute)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return CUDA_SUCCESS;
}

CUresult MemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc*, size_t) {
  return pool ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult DeviceGetDefaultMemPool(CUmemoryPool* pool, CUdevice device) {
  const Lock lock;
  return IsDevice(device) ? Answer(pool, DefaultPool(device)) : CUDA_ERROR_INVALID_DEVICE;
}

CUresult DeviceGetMemPool(CUmemoryPool* pool, CUdevice device) {
  const Lock lock;
  return IsDevice(device) ? Answer(pool, CurrentPool(device)) : CUDA_ERROR_INVALID_DEVICE;
}

CUresult DeviceSetMemPool(CUdevice device, CUmemoryPool pool) {
  const Lock lock;
  if (!IsValid(pool) || pool->device != device) return CUDA_ERROR_INVALID_VALUE;
  Global<Pools>().chosen[device] = pool;
  return CUDA_SUCCESS;
}

CUresult MemSetMemPool(CUmemLocation* location, CUmemAllocationType, CUmemoryPool pool) {
  return location ? DeviceSetMemPool(DeviceAt(*location), pool) : CUDA_ERROR_INVALID_VALUE;
}

CUresult MemGetMemPool(CUmemoryPool* pool, CUmemLocation* location, CUmemAllocationType) {
  if (!location || DeviceAt(*location) < kHost) return CUDA_ERROR_INVALID_VALUE;
  const Lock lock;
  return Answer(pool, CurrentPool(DeviceAt(*location)));
}

CUresult MemPoolExportToShareableHandle(void* handle, CUmemoryPool pool, CUmemAllocationHandleType type,
                                        unsigned long long) {
  return pool ? WriteShareableHandle(Share(pool->device, AddressOf(pool), 0), type, handle) : CUDA_ERROR_INVALID_VALUE;
}

CUresult MemPoolImportFromShareableHandle(CUmemoryPool* pool, void* handle, CUmemAllocationHandleType type,
                                          unsigned long long) {
  Shared shared;
  int device = 0;
  if (const CUresult error = ReadShareableHandle(handle, type, shared, device)) return error;
  const Lock lock;
  return Answer(pool, NewPool(device));
}

CUresult MemPoolExportPointer(CUmemPoolPtrExportData* data, CUdeviceptr address) {
  const Lock lock;
  const BlockEntry* entry = BlockAround(address);
  if (!data || !entry || !entry->second.pool) return CUDA_ERROR_INVALID_VALUE;
  const Shared shared = Share(entry->second.device, entry->first, entry->second.bytes);
  memcpy(data, &shared, sizeof shared);
  return CUDA_SUCCESS;
}

CUresult MemPoolImportPointer(CUdeviceptr* address, CUmemoryPool pool, CUmemPoolPtrExportData* data) {
  const Lock lock;
  if (!IsValid(pool) || !data) return CUDA_ERROR_INVALID_VALUE;
  Shared shared;
  memcpy(&shared, data, sizeof shared);
  return Import({.kind = Kind::kImported, .device = pool->device, .bytes = shared.bytes, .pool = pool}, address);
}

}  // namespace api
}  // namespace sim::driver
