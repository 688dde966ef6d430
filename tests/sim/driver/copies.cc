// Copies and fills. Device memory has no contents: it drops writes and reads as zeros. The exception is for
// TensorFlow, which sends constants to the device and reads them back: cuMemcpyHtoDAsync keeps a few bytes.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "tests/sim/driver/driver.h"

namespace sim::driver {
namespace {

constexpr size_t kLargestConstant = 64;

using Constants = std::map<uint64_t, std::string>;

void Overwrite(uint64_t address, size_t bytes, std::string constant = {}) {
  const Lock lock;
  auto& constants = Global<Constants>();
  constants.erase(constants.lower_bound(address), constants.lower_bound(address + bytes));
  if (!constant.empty()) constants[address] = std::move(constant);
}

std::string ConstantAt(uint64_t address, size_t bytes) {
  const Lock lock;
  const auto found = Global<Constants>().find(address);
  return found != Global<Constants>().end() && found->second.size() == bytes ? found->second : "";
}

// The bytes at an address, or null if they are on a device. Managed memory moves to its device.
void* Reach(uint64_t address) {
  const Lock lock;
  BlockEntry* entry = BlockAround(address);
  if (entry) TouchManaged(*entry);
  return IsDeviceAddress(address) && !(entry && IsHostMemory(entry->second)) ? nullptr
                                                                             : reinterpret_cast<void*>(address);
}

// Pinned pages are dropped instead, so that swapping a large tensor out takes no real memory.
void Zero(void* destination, size_t bytes) {
  const Lock lock;
  const BlockEntry* entry = BlockAround(AddressOf(destination));
  const uint64_t head = RoundUp(AddressOf(destination), kPage) - AddressOf(destination);
  const bool can_drop = entry && entry->second.kind == Kind::kPinned && bytes > head;
  const uint64_t dropped = can_drop ? (bytes - head) / kPage * kPage : 0;
  char* const start = static_cast<char*>(destination);
  if (dropped == 0 || madvise(start + head, dropped, MADV_DONTNEED) != 0) return void(memset(start, 0, bytes));
  memset(start, 0, head);
  memset(start + head + dropped, 0, bytes - head - dropped);
}

template <class Work>
CUresult Enqueue(CUstream stream, Work work) {
  if (const CUresult error = CheckContext(ContextOf(stream))) return error;
  if (Capture* capture = CaptureOf(stream)) {
    CaptureWork(*capture);
  } else {
    work();
  }
  return CUDA_SUCCESS;
}

CUresult Copy(uint64_t to, uint64_t from, size_t bytes, CUstream stream = nullptr, bool keep = false) {
  if (bytes && (!to || !from)) return CUDA_ERROR_INVALID_VALUE;
  return Enqueue(stream, [&] {
    void* destination = Reach(to);
    const void* source = Reach(from);
    if (destination && source) memmove(destination, source, bytes);
    std::string constant = source ? "" : ConstantAt(from, bytes);
    if (source && keep && bytes <= kLargestConstant) constant.assign(static_cast<const char*>(source), bytes);
    if (destination && !source) {
      Zero(destination, bytes);
      constant.copy(static_cast<char*>(destination), bytes);
    }
    if (!destination) Overwrite(to, bytes, std::move(constant));
  });
}

template <class T>
CUresult Fill(uint64_t address, T value, size_t count, CUstream stream = nullptr) {
  return Enqueue(stream, [&] {
    if (void* destination = Reach(address)) std::fill_n(static_cast<T*>(destination), count, value);
    Overwrite(address, count * sizeof value);
  });
}

}  // namespace

namespace api {

CUresult Memcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) { return Copy(to, from, bytes); }
CUresult MemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) { return Copy(to, from, bytes); }
CUresult MemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) { return Copy(to, AddressOf(from), bytes); }
CUresult MemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) { return Copy(AddressOf(to), from, bytes); }

CUresult MemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return Copy(to, from, bytes, stream);
}

CUresult MemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return Copy(to, from, bytes, stream);
}

CUresult MemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return Copy(to, AddressOf(from), bytes, stream, true);
}

CUresult MemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return Copy(AddressOf(to), from, bytes, stream);
}

CUresult MemcpyPeerAsync(CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t bytes, CUstream stream) {
  return Copy(to, from, bytes, stream);
}

CUresult MemsetD8(CUdeviceptr address, unsigned char value, size_t count) { return Fill(address, value, count); }
CUresult MemsetD32(CUdeviceptr address, unsigned value, size_t count) { return Fill(address, value, count); }

CUresult MemsetD8Async(CUdeviceptr address, unsigned char value, size_t count, CUstream stream) {
  return Fill(address, value, count, stream);
}

CUresult MemsetD32Async(CUdeviceptr address, unsigned value, size_t count, CUstream stream) {
  return Fill(address, value, count, stream);
}

CUresult MemPrefetchAsync(CUdeviceptr address, size_t, CUdevice device, CUstream stream) {
  return Enqueue(stream, [&] {
    if (device != CU_DEVICE_CPU) Reach(address);
  });
}

CUresult MemPrefetchAsync(CUdeviceptr address, size_t bytes, CUmemLocation location, unsigned, CUstream stream) {
  return MemPrefetchAsync(address, bytes, DeviceAt(location), stream);
}

}  // namespace api
}  // namespace sim::driver
