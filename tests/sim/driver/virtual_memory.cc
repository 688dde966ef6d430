// Virtual memory management: physical memory lives until it is both released and unmapped.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <memory>

#include "tests/sim/driver/driver.h"

namespace sim::driver {

// Its address is its handle.
struct Physical {
  Kind kind;
  int device;
  uint64_t bytes;
  int handles = 1;
  int mappings = 0;
  Physical* original = nullptr;  // Of an import from this same process, which keeps it alive.
};

namespace {

using Physicals = std::map<CUmemGenericAllocationHandle, std::unique_ptr<Physical>>;

struct Reservation {
  uint64_t bytes;
  uint64_t alignment;
};
using Reservations = std::map<uint64_t, Reservation>;

Physical* Find(CUmemGenericAllocationHandle handle) {
  const auto entry = Global<Physicals>().find(handle);
  return entry != Global<Physicals>().end() && entry->second->handles > 0 ? entry->second.get() : nullptr;
}

CUresult Add(CUmemGenericAllocationHandle* handle, const Physical& contents) {
  auto* physical = new Physical(contents);
  *handle = AddressOf(physical);
  Global<Physicals>()[*handle].reset(physical);
  return Record(Op::kAlloc, physical->kind, physical->device, *handle, physical->bytes);
}

void FreeIfUnused(Physical* physical) {
  if (physical->handles > 0 || physical->mappings > 0) return;
  if (physical->kind == Kind::kVmm) Refund(physical->device, physical->bytes);
  Record(Op::kFree, physical->kind, physical->device, AddressOf(physical), physical->bytes);
  if (physical->original) ReleasePhysical(physical->original);
  Global<Physicals>().erase(AddressOf(physical));
}

bool IsReserved(uint64_t address, uint64_t bytes) {
  const auto next = Global<Reservations>().upper_bound(address);
  return next != Global<Reservations>().begin() &&
         address + bytes <= std::prev(next)->first + std::prev(next)->second.bytes;
}

bool HasMappings(uint64_t address, uint64_t bytes) {
  const auto next = AllBlocks().lower_bound(address);
  return BlockAround(address) || (next != AllBlocks().end() && next->first < address + bytes);
}

bool MapOnHost(uint64_t address, uint64_t bytes) {
  return mmap(reinterpret_cast<void*>(address), bytes, PROT_READ | PROT_WRITE,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0) != MAP_FAILED;
}

}  // namespace

Physical* RetainPhysical(CUmemGenericAllocationHandle handle) {
  Physical* physical = Find(handle);
  if (physical) ++physical->mappings;
  return physical;
}

void ReleasePhysical(Physical* physical) {
  --physical->mappings;
  FreeIfUnused(physical);
}

namespace api {

CUresult MemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp*, CUmemAllocationGranularity_flags) {
  return Answer(bytes, kPage);
}

CUresult MemAddressReserve(CUdeviceptr* address, size_t bytes, size_t alignment, CUdeviceptr, unsigned long long) {
  if (!address || bytes == 0 || bytes % kPage || std::popcount(alignment) > 1) return CUDA_ERROR_INVALID_VALUE;
  const Lock lock;
  alignment = std::max(alignment, kPage);
  *address = TakeAddresses(0, bytes, alignment);
  if (!*address) return CUDA_ERROR_OUT_OF_MEMORY;
  Global<Reservations>()[*address] = {bytes, alignment};
  return CUDA_SUCCESS;
}

CUresult MemAddressFree(CUdeviceptr address, size_t bytes) {
  const Lock lock;
  const auto entry = Global<Reservations>().find(address);
  if (entry == Global<Reservations>().end() || entry->second.bytes != bytes || HasMappings(address, bytes)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  GiveAddresses(0, address, bytes, entry->second.alignment);
  Global<Reservations>().erase(entry);
  return CUDA_SUCCESS;
}

CUresult MemCreate(CUmemGenericAllocationHandle* handle, size_t bytes, const CUmemAllocationProp* properties,
                   unsigned long long) {
  if (!handle || !properties || bytes == 0 || bytes % kPage) return CUDA_ERROR_INVALID_VALUE;
  if (properties->requestedHandleTypes & CU_MEM_HANDLE_TYPE_FABRIC) return CUDA_ERROR_NOT_SUPPORTED;
  const int device = DeviceAt(properties->location);
  if (device < kHost) return CUDA_ERROR_INVALID_DEVICE;
  const Lock lock;
  return Charge(device, bytes) ? Add(handle, {Kind::kVmm, device, bytes}) : Refuse(Kind::kVmm, device, bytes);
}

CUresult MemRelease(CUmemGenericAllocationHandle handle) {
  const Lock lock;
  Physical* physical = Find(handle);
  if (!physical) return CUDA_ERROR_INVALID_VALUE;
  --physical->handles;
  FreeIfUnused(physical);
  return CUDA_SUCCESS;
}

CUresult MemMap(CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
                unsigned long long) {
  const Lock lock;
  Physical* physical = Find(handle);
  if (!physical || offset || bytes == 0 || bytes > physical->bytes || (address | bytes) % kPage ||
      !IsReserved(address, bytes) || HasMappings(address, bytes)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (physical->device == kHost && !MapOnHost(address, bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
  ++physical->mappings;
  AllBlocks().emplace(address,
                      Block{.kind = Kind::kVmm, .device = physical->device, .bytes = bytes, .physical = physical});
  return CUDA_SUCCESS;
}

// One call may cover several mappings, but never part of one.
CUresult MemUnmap(CUdeviceptr address, size_t bytes) {
  const Lock lock;
  const BlockEntry* first = BlockAround(address);
  const BlockEntry* last = BlockAround(address + bytes - 1);
  if (!first || !last || !IsReserved(address, bytes) || first->first != address ||
      last->first + last->second.bytes != address + bytes) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  for (auto entry = AllBlocks().find(address); entry != AllBlocks().end() && entry->first < address + bytes;
       entry = AllBlocks().erase(entry)) {
    if (entry->second.device == kHost) munmap(reinterpret_cast<void*>(entry->first), entry->second.bytes);
    ReleasePhysical(entry->second.physical);
  }
  return CUDA_SUCCESS;
}

CUresult MemSetAccess(CUdeviceptr address, size_t, const CUmemAccessDesc*, size_t) {
  const Lock lock;
  const BlockEntry* entry = BlockAround(address);
  return entry && entry->second.physical ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult MemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* address) {
  const Lock lock;
  const BlockEntry* entry = BlockAround(AddressOf(address));
  if (!handle || !entry || !entry->second.physical) return CUDA_ERROR_INVALID_VALUE;
  ++entry->second.physical->handles;
  return Answer(handle, AddressOf(entry->second.physical));
}

CUresult MemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties, CUmemGenericAllocationHandle handle) {
  const Lock lock;
  const Physical* physical = Find(handle);
  if (!properties || !physical) return CUDA_ERROR_INVALID_VALUE;
  *properties = {};
  properties->type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties->location.type = physical->device == kHost ? CU_MEM_LOCATION_TYPE_HOST_NUMA : CU_MEM_LOCATION_TYPE_DEVICE;
  properties->location.id = std::max(physical->device, 0);
  return CUDA_SUCCESS;
}

CUresult MemExportToShareableHandle(void* shareable, CUmemGenericAllocationHandle handle,
                                    CUmemAllocationHandleType type, unsigned long long) {
  const Lock lock;
  const Physical* physical = Find(handle);
  if (!physical) return CUDA_ERROR_INVALID_VALUE;
  return WriteShareableHandle(Share(physical->device, handle, physical->bytes), type, shareable);
}

CUresult MemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* shareable,
                                      CUmemAllocationHandleType type) {
  if (!handle) return CUDA_ERROR_INVALID_VALUE;
  Shared shared;
  int device = 0;
  if (const CUresult error = ReadShareableHandle(shareable, type, shared, device)) return error;
  const Lock lock;
  Physical* original = shared.pid == getpid() ? RetainPhysical(shared.address) : nullptr;
  return Add(handle, {.kind = Kind::kImported, .device = device, .bytes = shared.bytes, .original = original});
}

}  // namespace api
}  // namespace sim::driver
