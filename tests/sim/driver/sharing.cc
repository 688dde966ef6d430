// Memory from another process or another API. It stays charged to its owner, so an import costs nothing.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "tests/sim/driver/driver.h"

struct CUextMemory_st {
  uint64_t bytes;
};

namespace sim::driver {
namespace {

constexpr uint64_t kMagic = 0x5348'4152'4544;

CUresult Locate(const Shared& shared, int& device) {
  if (shared.magic != kMagic) return CUDA_ERROR_INVALID_VALUE;
  device = shared.card == kHost ? kHost : DeviceOfCard(shared.card);
  return device < kHost ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

// Opening one IPC handle twice gives the same address, which then has to be closed twice.
struct Opened {
  Shared source;
  int count;
};
using OpenedHandles = std::map<uint64_t, Opened>;

}  // namespace

Shared Share(int device, uint64_t address, uint64_t bytes) {
  return {kMagic, getpid(), CardOf(device), address, bytes};
}

CUresult WriteShareableHandle(const Shared& shared, CUmemAllocationHandleType type, void* handle) {
  if (!handle) return CUDA_ERROR_INVALID_VALUE;
  if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) return CUDA_ERROR_NOT_SUPPORTED;
  const int fd = memfd_create("sim-shared", 0);
  if (fd < 0 || write(fd, &shared, sizeof shared) != sizeof shared) return CUDA_ERROR_OPERATING_SYSTEM;
  return Answer(static_cast<int*>(handle), fd);
}

CUresult ReadShareableHandle(void* handle, CUmemAllocationHandleType type, Shared& shared, int& device) {
  if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) return CUDA_ERROR_NOT_SUPPORTED;
  const int fd = static_cast<int>(AddressOf(handle));
  return pread(fd, &shared, sizeof shared, 0) == sizeof shared ? Locate(shared, device) : CUDA_ERROR_INVALID_VALUE;
}

CUresult Import(Block block, CUdeviceptr* address) {
  if (!address || block.bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  *address = TakeAddresses(block.device, block.bytes);
  if (!*address) return Refuse(block.kind, block.device, block.bytes);
  AllBlocks().emplace(*address, block);
  return Record(Op::kAlloc, block.kind, block.device, *address, block.bytes);
}

namespace api {

CUresult IpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  const Lock lock;
  const BlockEntry* entry = BlockAround(address);
  if (!handle || !entry || entry->second.kind != Kind::kDevice) return CUDA_ERROR_INVALID_VALUE;
  const Shared shared = Share(entry->second.device, entry->first, entry->second.bytes);
  *handle = {};
  memcpy(handle, &shared, sizeof shared);
  return CUDA_SUCCESS;
}

CUresult IpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle handle, unsigned) {
  if (const CUresult error = CheckContext()) return error;
  Shared shared;
  memcpy(&shared, &handle, sizeof shared);
  int device = 0;
  if (const CUresult error = Locate(shared, device)) return error;
  if (shared.pid == getpid()) return CUDA_ERROR_INVALID_CONTEXT;
  const Lock lock;
  for (auto& [known, opened] : Global<OpenedHandles>()) {
    const BlockEntry* entry = BlockAround(known);
    if (opened.source.pid == shared.pid && opened.source.address == shared.address && entry &&
        entry->second.kind == Kind::kImported) {
      ++opened.count;
      return Answer(address, known);
    }
  }
  if (const CUresult error = Import({Kind::kImported, device, shared.bytes, 0, CurrentContext()}, address))
    return error;
  Global<OpenedHandles>()[*address] = {shared, 1};
  return CUDA_SUCCESS;
}

CUresult IpcCloseMemHandle(CUdeviceptr address) {
  const Lock lock;
  const auto entry = Global<OpenedHandles>().find(address);
  if (entry == Global<OpenedHandles>().end()) return CUDA_ERROR_INVALID_VALUE;
  if (--entry->second.count > 0) return CUDA_SUCCESS;
  Global<OpenedHandles>().erase(entry);
  return FreeDevicePointer(address);
}

// No graphics API is simulated, so any handle is accepted and left alone.
CUresult ImportExternalMemory(CUexternalMemory* memory, const CUDA_EXTERNAL_MEMORY_HANDLE_DESC* description) {
  if (const CUresult error = CheckContext()) return error;
  if (!memory || !description || description->size == 0) return CUDA_ERROR_INVALID_VALUE;
  return Answer(memory, new CUextMemory_st{description->size});
}

CUresult ExternalMemoryGetMappedBuffer(CUdeviceptr* address, CUexternalMemory memory,
                                       const CUDA_EXTERNAL_MEMORY_BUFFER_DESC* buffer) {
  if (const CUresult error = CheckContext()) return error;
  if (!memory || !buffer || buffer->offset + buffer->size > memory->bytes) return CUDA_ERROR_INVALID_VALUE;
  const Lock lock;
  return Import({Kind::kImported, CurrentContext()->device, buffer->size, 0, CurrentContext()}, address);
}

CUresult DestroyExternalMemory(CUexternalMemory memory) {
  if (!memory) return CUDA_ERROR_INVALID_HANDLE;
  delete memory;
  return CUDA_SUCCESS;
}

}  // namespace api
}  // namespace sim::driver
