// A pluggable allocator for PyTorch, whose memory lives only as long as it is mapped.
#include <cuda.h>

void* map_memory(size_t bytes, int device) {
  const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                          .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device}};
  CUmemGenericAllocationHandle handle = 0;
  CUdeviceptr address = 0;
  if (cuMemCreate(&handle, bytes, &properties, 0) || cuMemAddressReserve(&address, bytes, 0, 0, 0)) return NULL;
  cuMemMap(address, bytes, 0, handle, 0);
  cuMemRelease(handle);
  return (void*)address;
}

void unmap_memory(void* address, size_t bytes) { cuMemUnmap((CUdeviceptr)address, bytes); }
