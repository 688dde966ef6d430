// Device, managed and pinned memory, and the table of every range that has an address.
#include <sys/mman.h>

#include <algorithm>

#include "tests/sim/driver/driver.h"

namespace sim::driver {
namespace {

constexpr uint64_t kLargestSmallBlock = kMiB;
constexpr uint64_t kManagedChunk = 128 * kMiB;

// Nothing is mapped here, so the host faults on a device pointer as it does on hardware.
constexpr uint64_t kDeviceBase = 0x2000'0000'0000;
constexpr uint64_t kDeviceSpan = 0x2000'0000'0000;

struct DeviceAddresses : AddressSpace {
  DeviceAddresses() : AddressSpace(kDeviceBase, kDeviceSpan) {}
};

uint64_t TakeCharged(int device, uint64_t bytes) {
  if (!Charge(device, bytes)) return 0;
  const uint64_t address = TakeAddresses(device, bytes);
  if (!address) Refund(device, bytes);
  return address;
}

uint64_t TakeSmall(CUcontext context, uint64_t bytes) {
  for (auto& [base, page] : context->small_pages) {
    if (const uint64_t address = page.Take(bytes, kAlignment)) return address;
  }
  const uint64_t base = TakeCharged(context->device, kPage);
  return base ? context->small_pages.try_emplace(base, base, kPage).first->second.Take(bytes, kAlignment) : 0;
}

void GiveSmall(CUcontext context, uint64_t address, uint64_t bytes) {
  const auto page = context->small_pages.find(address / kPage * kPage);
  page->second.Give(address, bytes);
  if (!page->second.IsUnused()) return;
  GiveAddresses(context->device, page->first, kPage);
  Refund(context->device, kPage);
  context->small_pages.erase(page);
}

CUresult Add(uint64_t address, const Block& block) {
  if (!address) return Refuse(block.kind, block.device, block.bytes);
  AllBlocks().emplace(address, block);
  return Record(Op::kAlloc, block.kind, block.device, address, block.bytes);
}

void Free(Blocks::iterator entry) {
  const auto [address, block] = *entry;
  AllBlocks().erase(entry);
  if (block.kind == Kind::kAsync) return ReturnToPool(address, block);
  if (block.kind == Kind::kGraph) return ReturnToGraphs(block);
  if (block.kind == Kind::kDevice && block.bytes <= kLargestSmallBlock) {
    GiveSmall(block.context, address, RoundUp(block.bytes, kAlignment));
  } else if (block.kind != Kind::kRegistered) {
    GiveAddresses(IsHostMemory(block) ? kHost : block.device, address, block.bytes);
  }
  if (block.kind == Kind::kManaged) TheMachine().AddManaged(CardOf(block.device), -block.charged);
  Refund(block.device, block.charged);
  Record(Op::kFree, block.kind, block.device, address, block.bytes);
}

CUresult FreeIfOneOf(uint64_t address, std::initializer_list<Kind> kinds) {
  const auto entry = AllBlocks().find(address);
  if (entry == AllBlocks().end() || std::ranges::count(kinds, entry->second.kind) == 0) return CUDA_ERROR_INVALID_VALUE;
  Free(entry);
  return CUDA_SUCCESS;
}

template <class T>
CUresult Store(void* out, T value) {
  return Answer(static_cast<T*>(out), value);
}

// An address outside CUDA's memory has a null entry, and every attribute of it is zero.
CUresult Describe(const BlockEntry* entry, uint64_t address, CUpointer_attribute attribute, void* out) {
  constexpr int kNoDevice = -2;
  const Block block = entry ? entry->second : Block{Kind::kDevice, kNoDevice, 0};
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return Store(out, block.context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return Store<unsigned>(out, !entry ? 0 : block.device == kHost ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return Store(out, entry ? address : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return Store(out, IsHostMemory(block) ? address : 0);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return Store<unsigned>(out, block.kind == Kind::kManaged);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return Store(out, block.device != kHost ? block.device : block.context ? block.context->device : 0);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return Store(out, entry ? entry->first : 0);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return Store(out, block.bytes);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      return Store(out, block.pool);
    default:
      return CUDA_ERROR_NOT_SUPPORTED;
  }
}

}  // namespace

BlockEntry* BlockAround(uint64_t address) {
  auto entry = AllBlocks().upper_bound(address);
  if (entry == AllBlocks().begin()) return nullptr;
  --entry;
  return address - entry->first < entry->second.bytes ? &*entry : nullptr;
}

bool IsDeviceAddress(uint64_t address) { return address - kDeviceBase < kDeviceSpan; }

bool IsHostMemory(const Block& block) { return block.device == kHost || block.kind == Kind::kManaged; }

uint64_t TakeAddresses(int device, uint64_t bytes, uint64_t alignment) {
  if (bytes > kLargestRequest) return 0;
  if (device != kHost) return Global<DeviceAddresses>().Take(RoundUp(bytes, alignment), alignment);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return memory == MAP_FAILED ? 0 : AddressOf(memory);
}

void GiveAddresses(int device, uint64_t address, uint64_t bytes, uint64_t alignment) {
  if (device == kHost) {
    munmap(reinterpret_cast<void*>(address), bytes);
  } else {
    Global<DeviceAddresses>().Give(address, RoundUp(bytes, alignment));
  }
}

CUresult FreeDevicePointer(uint64_t address) {
  if (!address) return CUDA_SUCCESS;
  return FreeIfOneOf(address, {Kind::kDevice, Kind::kManaged, Kind::kAsync, Kind::kGraph, Kind::kImported});
}

void FreeBlocksOf(CUcontext context) {
  for (auto next = AllBlocks().begin(); next != AllBlocks().end();) {
    if (const auto entry = next++; entry->second.context == context) Free(entry);
  }
}

// Managed memory is never refused: what does not fit stays on the host.
void TouchManaged(BlockEntry& entry) {
  Block& block = entry.second;
  if (block.kind != Kind::kManaged || block.charged) return;
  const uint64_t free = TheMachine().Available(CardOf(block.device));
  const uint64_t resident = std::min(RoundUp(block.bytes, kManagedChunk), free);
  if (!Charge(block.device, resident)) return;
  block.charged = resident;
  TheMachine().AddManaged(CardOf(block.device), resident);
  Record(Op::kOther, Kind::kManaged, block.device, entry.first, resident);
}

namespace api {

CUresult MemAlloc(CUdeviceptr* address, size_t bytes) {
  if (const CUresult error = CheckContext()) return error;
  if (!address || bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  const Lock lock;
  Block block{.kind = Kind::kDevice, .device = CurrentContext()->device, .bytes = bytes, .context = CurrentContext()};
  if (bytes <= kLargestSmallBlock) {
    *address = TakeSmall(block.context, RoundUp(bytes, kAlignment));
  } else {
    block.charged = RoundUp(std::min(bytes, kLargestRequest), kPage);
    *address = TakeCharged(block.device, block.charged);
  }
  return Add(*address, block);
}

CUresult MemAllocPitch(CUdeviceptr* address, size_t* pitch, size_t width, size_t height, unsigned element_bytes) {
  size_t bytes = 0;
  if (!pitch || (element_bytes != 4 && element_bytes != 8 && element_bytes != 16) ||
      __builtin_mul_overflow(RoundUp(width, kAlignment), height, &bytes)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const CUresult result = MemAlloc(address, bytes);
  if (result == CUDA_SUCCESS) *pitch = RoundUp(width, kAlignment);
  return result;
}

CUresult MemAllocManaged(CUdeviceptr* address, size_t bytes, unsigned) {
  if (const CUresult error = CheckContext()) return error;
  if (!address || bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  const Lock lock;
  *address = TakeAddresses(kHost, bytes);
  return Add(*address, {Kind::kManaged, CurrentContext()->device, bytes, 0, CurrentContext()});
}

CUresult MemFree(CUdeviceptr address) {
  const Lock lock;
  return FreeDevicePointer(address);
}

CUresult MemHostAlloc(void** pointer, size_t bytes, unsigned) {
  if (const CUresult error = CheckContext()) return error;
  if (!pointer || bytes == 0) return Answer(pointer, nullptr);
  const Lock lock;
  const uint64_t address = TakeCharged(kHost, bytes);
  *pointer = reinterpret_cast<void*>(address);
  return Add(address, {Kind::kPinned, kHost, bytes, bytes, CurrentContext()});
}

CUresult MemAllocHost(void** pointer, size_t bytes) { return MemHostAlloc(pointer, bytes, 0); }

CUresult MemFreeHost(void* pointer) {
  const Lock lock;
  return pointer ? FreeIfOneOf(AddressOf(pointer), {Kind::kPinned}) : CUDA_SUCCESS;
}

CUresult MemHostRegister(void* pointer, size_t bytes, unsigned) {
  if (const CUresult error = CheckContext()) return error;
  if (!pointer || bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  const Lock lock;
  const uint64_t address = AddressOf(pointer);
  const auto next = AllBlocks().lower_bound(address);
  if (BlockAround(address) || (next != AllBlocks().end() && next->first - address < bytes)) {
    return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
  }
  return Add(Charge(kHost, bytes) ? address : 0, {Kind::kRegistered, kHost, bytes, bytes, CurrentContext()});
}

CUresult MemHostUnregister(void* pointer) {
  const Lock lock;
  return FreeIfOneOf(AddressOf(pointer), {Kind::kRegistered}) ? CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED : CUDA_SUCCESS;
}

CUresult MemHostGetDevicePointer(CUdeviceptr* address, void* pointer, unsigned) {
  const Lock lock;
  const BlockEntry* entry = BlockAround(AddressOf(pointer));
  return entry && entry->second.device == kHost ? Answer(address, AddressOf(pointer)) : CUDA_ERROR_INVALID_VALUE;
}

CUresult MemGetInfo(size_t* free, size_t* total) {
  if (const CUresult error = CheckContext()) return error;
  const Lock lock;
  ChargeOrdinaryMemory();
  if (free) *free = TheMachine().Available(CardOf(CurrentContext()->device));
  if (total) *total = GetOptions().memory;
  return CUDA_SUCCESS;
}

CUresult MemGetAddressRange(CUdeviceptr* base, size_t* bytes, CUdeviceptr address) {
  if (const CUresult error = CheckContext()) return error;
  const Lock lock;
  const BlockEntry* entry = BlockAround(address);
  if (!entry) return CUDA_ERROR_NOT_FOUND;
  if (base) *base = entry->first;
  if (bytes) *bytes = entry->second.bytes;
  return CUDA_SUCCESS;
}

CUresult PointerGetAttribute(void* out, CUpointer_attribute attribute, CUdeviceptr address) {
  const Lock lock;
  const BlockEntry* entry = BlockAround(address);
  return entry ? Describe(entry, address, attribute, out) : CUDA_ERROR_INVALID_VALUE;
}

CUresult PointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** out, CUdeviceptr address) {
  const Lock lock;
  for (unsigned i = 0; i < count; ++i) {
    if (const CUresult error = Describe(BlockAround(address), address, attributes[i], out[i])) return error;
  }
  return CUDA_SUCCESS;
}

}  // namespace api
}  // namespace sim::driver
