// Every kind of memory, and copies.
#include "tests/sim/runtime/runtime.h"

namespace sim::runtime {
namespace {

// The runtime answers a request for nothing itself, where the driver would call it invalid.
cudaError_t NoBytes(void** pointer) {
  if (const cudaError_t error = EnsureContext()) return error;
  return Answer(pointer, nullptr);
}

CUarray_format FormatOf(const cudaChannelFormatDesc& channels) {
  if (channels.f == cudaChannelFormatKindFloat) return channels.x == 16 ? CU_AD_FORMAT_HALF : CU_AD_FORMAT_FLOAT;
  const bool is_signed = channels.f == cudaChannelFormatKindSigned;
  if (channels.x == 8) return is_signed ? CU_AD_FORMAT_SIGNED_INT8 : CU_AD_FORMAT_UNSIGNED_INT8;
  if (channels.x == 16) return is_signed ? CU_AD_FORMAT_SIGNED_INT16 : CU_AD_FORMAT_UNSIGNED_INT16;
  return is_signed ? CU_AD_FORMAT_SIGNED_INT32 : CU_AD_FORMAT_UNSIGNED_INT32;
}

CUDA_ARRAY3D_DESCRIPTOR ShapeOf(const cudaChannelFormatDesc& channels, cudaExtent extent, unsigned flags) {
  const unsigned count = (channels.x > 0) + (channels.y > 0) + (channels.z > 0) + (channels.w > 0);
  return {extent.width, extent.height, extent.depth, FormatOf(channels), count, flags};
}

}  // namespace

extern "C" cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w, cudaChannelFormatKind kind) {
  return {x, y, z, w, kind};
}

namespace api {

cudaError_t MemGetInfo(size_t* free, size_t* total) { return InContext(&Driver::MemGetInfo, free, total); }

cudaError_t Malloc(void** pointer, size_t bytes) {
  return bytes ? InContext(&Driver::MemAlloc, As<CUdeviceptr>(pointer), bytes) : NoBytes(pointer);
}

cudaError_t MallocPitch(void** pointer, size_t* pitch, size_t width, size_t height) {
  if (width == 0 || height == 0) return NoBytes(pointer);
  return InContext(&Driver::MemAllocPitch, As<CUdeviceptr>(pointer), pitch, width, height, 4);
}

cudaError_t Malloc3D(cudaPitchedPtr* out, cudaExtent extent) {
  if (!out) return cudaErrorInvalidValue;
  *out = {nullptr, 0, extent.width, extent.height};
  return MallocPitch(&out->ptr, &out->pitch, extent.width, extent.height * extent.depth);
}

cudaError_t MallocManaged(void** pointer, size_t bytes, unsigned flags) {
  return bytes ? InContext(&Driver::MemAllocManaged, As<CUdeviceptr>(pointer), bytes, flags) : NoBytes(pointer);
}

cudaError_t Free(void* pointer) { return pointer ? InContext(&Driver::MemFree, AddressOf(pointer)) : EnsureContext(); }

cudaError_t HostAlloc(void** pointer, size_t bytes, unsigned flags) {
  return bytes ? InContext(&Driver::MemHostAlloc, pointer, bytes, flags) : NoBytes(pointer);
}

cudaError_t MallocHost(void** pointer, size_t bytes) { return HostAlloc(pointer, bytes, 0); }
cudaError_t FreeHost(void* pointer) { return pointer ? InContext(&Driver::MemFreeHost, pointer) : EnsureContext(); }
cudaError_t HostUnregister(void* pointer) { return InContext(&Driver::MemHostUnregister, pointer); }

cudaError_t HostRegister(void* pointer, size_t bytes, unsigned flags) {
  return InContext(&Driver::MemHostRegister, pointer, bytes, flags);
}

cudaError_t HostGetDevicePointer(void** address, void* pointer, unsigned flags) {
  return InContext(&Driver::MemHostGetDevicePointer, As<CUdeviceptr>(address), pointer, flags);
}

cudaError_t PointerGetAttributes(cudaPointerAttributes* out, const void* pointer) {
  if (!out) return cudaErrorInvalidValue;
  unsigned managed = 0;
  CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                      CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CU_POINTER_ATTRIBUTE_HOST_POINTER,
                                      CU_POINTER_ATTRIBUTE_IS_MANAGED};
  void* values[] = {&out->type, &out->device, &out->devicePointer, &out->hostPointer, &managed};
  const cudaError_t result = WithoutContext(&Driver::PointerGetAttributes, 5, attributes, values, AddressOf(pointer));
  if (managed) out->type = cudaMemoryTypeManaged;
  return result;
}

// Arrays.

cudaError_t Malloc3DArray(cudaArray_t* array, const cudaChannelFormatDesc* channels, cudaExtent extent,
                          unsigned flags) {
  if (!channels) return cudaErrorInvalidValue;
  const CUDA_ARRAY3D_DESCRIPTOR shape = ShapeOf(*channels, extent, flags);
  return InContext(&Driver::Array3DCreate, As<CUarray>(array), &shape);
}

cudaError_t MallocArray(cudaArray_t* array, const cudaChannelFormatDesc* channels, size_t width, size_t height,
                        unsigned flags) {
  return Malloc3DArray(array, channels, {width, height, 0}, flags);
}

cudaError_t MallocMipmappedArray(cudaMipmappedArray_t* array, const cudaChannelFormatDesc* channels, cudaExtent extent,
                                 unsigned levels, unsigned flags) {
  if (!channels) return cudaErrorInvalidValue;
  const CUDA_ARRAY3D_DESCRIPTOR shape = ShapeOf(*channels, extent, flags);
  return InContext(&Driver::MipmappedArrayCreate, As<CUmipmappedArray>(array), &shape, levels);
}

cudaError_t FreeArray(cudaArray_t array) {
  return array ? InContext(&Driver::ArrayDestroy, As<CUarray_st>(array)) : EnsureContext();
}

cudaError_t FreeMipmappedArray(cudaMipmappedArray_t array) {
  return array ? InContext(&Driver::MipmappedArrayDestroy, As<CUmipmappedArray_st>(array)) : EnsureContext();
}

// Stream-ordered memory.

cudaError_t MallocAsync(void** pointer, size_t bytes, cudaStream_t stream) {
  return InContext(&Driver::MemAllocAsync, As<CUdeviceptr>(pointer), bytes, stream);
}

cudaError_t MallocFromPoolAsync(void** pointer, size_t bytes, cudaMemPool_t pool, cudaStream_t stream) {
  return InContext(&Driver::MemAllocFromPoolAsync, As<CUdeviceptr>(pointer), bytes, pool, stream);
}

cudaError_t FreeAsync(void* pointer, cudaStream_t stream) {
  return InContext(&Driver::MemFreeAsync, AddressOf(pointer), stream);
}

cudaError_t MemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  return InContext(&Driver::MemPoolCreate, pool, As<const CUmemPoolProps>(properties));
}

cudaError_t MemPoolDestroy(cudaMemPool_t pool) { return InContext(&Driver::MemPoolDestroy, pool); }
cudaError_t MemPoolTrimTo(cudaMemPool_t pool, size_t keep) { return InContext(&Driver::MemPoolTrimTo, pool, keep); }

cudaError_t MemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value) {
  return WithoutContext(&Driver::MemPoolGetAttribute, pool, static_cast<CUmemPool_attribute>(attribute), value);
}

cudaError_t MemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value) {
  return WithoutContext(&Driver::MemPoolSetAttribute, pool, static_cast<CUmemPool_attribute>(attribute), value);
}

cudaError_t MemPoolSetAccess(cudaMemPool_t pool, const cudaMemAccessDesc* access, size_t count) {
  return WithoutContext(&Driver::MemPoolSetAccess, pool, As<const CUmemAccessDesc>(access), count);
}

cudaError_t DeviceGetDefaultMemPool(cudaMemPool_t* pool, int device) {
  return WithoutContext(&Driver::DeviceGetDefaultMemPool, pool, device);
}

cudaError_t DeviceGetMemPool(cudaMemPool_t* pool, int device) {
  return WithoutContext(&Driver::DeviceGetMemPool, pool, device);
}

cudaError_t DeviceSetMemPool(int device, cudaMemPool_t pool) {
  return WithoutContext(&Driver::DeviceSetMemPool, device, pool);
}

#if CUDART_VERSION >= 13000
cudaError_t MemSetMemPool(cudaMemLocation* location, cudaMemAllocationType type, cudaMemPool_t pool) {
  return WithoutContext(&Driver::MemSetMemPool, As<CUmemLocation>(location), static_cast<CUmemAllocationType>(type),
                        pool);
}
#endif

// Sharing.

cudaError_t MemPoolExportToShareableHandle(void* handle, cudaMemPool_t pool, cudaMemAllocationHandleType type,
                                           unsigned flags) {
  return InContext(&Driver::MemPoolExportToShareableHandle, handle, pool, static_cast<CUmemAllocationHandleType>(type),
                   flags);
}

cudaError_t MemPoolImportFromShareableHandle(cudaMemPool_t* pool, void* handle, cudaMemAllocationHandleType type,
                                             unsigned flags) {
  return InContext(&Driver::MemPoolImportFromShareableHandle, pool, handle,
                   static_cast<CUmemAllocationHandleType>(type), flags);
}

cudaError_t MemPoolExportPointer(cudaMemPoolPtrExportData* data, void* pointer) {
  return InContext(&Driver::MemPoolExportPointer, As<CUmemPoolPtrExportData>(data), AddressOf(pointer));
}

cudaError_t MemPoolImportPointer(void** pointer, cudaMemPool_t pool, cudaMemPoolPtrExportData* data) {
  return InContext(&Driver::MemPoolImportPointer, As<CUdeviceptr>(pointer), pool, As<CUmemPoolPtrExportData>(data));
}

cudaError_t IpcGetMemHandle(cudaIpcMemHandle_t* handle, void* pointer) {
  return InContext(&Driver::IpcGetMemHandle, As<CUipcMemHandle>(handle), AddressOf(pointer));
}

cudaError_t IpcOpenMemHandle(void** pointer, cudaIpcMemHandle_t handle, unsigned flags) {
  return InContext(&Driver::IpcOpenMemHandle, As<CUdeviceptr>(pointer), __builtin_bit_cast(CUipcMemHandle, handle),
                   flags);
}

cudaError_t IpcCloseMemHandle(void* pointer) { return InContext(&Driver::IpcCloseMemHandle, AddressOf(pointer)); }

cudaError_t ImportExternalMemory(cudaExternalMemory_t* memory, const cudaExternalMemoryHandleDesc* source) {
  if (!source) return cudaErrorInvalidValue;
  CUDA_EXTERNAL_MEMORY_HANDLE_DESC description = {};
  description.type = static_cast<CUexternalMemoryHandleType>(source->type);
  description.handle.fd = source->handle.fd;
  description.size = source->size;
  return InContext(&Driver::ImportExternalMemory, As<CUexternalMemory>(memory), &description);
}

cudaError_t ExternalMemoryGetMappedBuffer(void** pointer, cudaExternalMemory_t memory,
                                          const cudaExternalMemoryBufferDesc* source) {
  if (!source) return cudaErrorInvalidValue;
  const CUDA_EXTERNAL_MEMORY_BUFFER_DESC buffer = {source->offset, source->size, source->flags, {}};
  return InContext(&Driver::ExternalMemoryGetMappedBuffer, As<CUdeviceptr>(pointer), As<CUextMemory_st>(memory),
                   &buffer);
}

cudaError_t ExternalMemoryGetMappedMipmappedArray(cudaMipmappedArray_t* array, cudaExternalMemory_t memory,
                                                  const cudaExternalMemoryMipmappedArrayDesc* source) {
  if (!source) return cudaErrorInvalidValue;
  const CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC mapping = {
      source->offset, ShapeOf(source->formatDesc, source->extent, source->flags), source->numLevels, {}};
  return InContext(&Driver::ExternalMemoryGetMappedMipmappedArray, As<CUmipmappedArray>(array),
                   As<CUextMemory_st>(memory), &mapping);
}

cudaError_t DestroyExternalMemory(cudaExternalMemory_t memory) {
  return InContext(&Driver::DestroyExternalMemory, As<CUextMemory_st>(memory));
}

// Copies.

cudaError_t Memcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind) {
  return InContext(&Driver::Memcpy, AddressOf(to), AddressOf(from), bytes);
}

cudaError_t MemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
  return InContext(&Driver::MemcpyAsync, AddressOf(to), AddressOf(from), bytes, stream);
}

cudaError_t MemcpyPeerAsync(void* to, int, const void* from, int, size_t bytes, cudaStream_t stream) {
  return MemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
}

cudaError_t Memcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height,
                          cudaMemcpyKind, cudaStream_t stream) {
  for (size_t row = 0; row < height; ++row) {
    if (const cudaError_t error = InContext(&Driver::MemcpyAsync, AddressOf(to) + row * to_pitch,
                                            AddressOf(from) + row * from_pitch, width, stream)) {
      return error;
    }
  }
  return cudaSuccess;
}

cudaError_t Memset(void* pointer, int value, size_t bytes) {
  return InContext(&Driver::MemsetD8, AddressOf(pointer), value, bytes);
}

cudaError_t MemsetAsync(void* pointer, int value, size_t bytes, cudaStream_t stream) {
  return InContext(&Driver::MemsetD8Async, AddressOf(pointer), value, bytes, stream);
}

cudaError_t MemPrefetchAsync(const void* pointer, size_t bytes, int device, cudaStream_t stream) {
  return InContext(&Driver::MemPrefetchAsync, AddressOf(pointer), bytes, device, stream);
}

cudaError_t MemPrefetchAsync(const void* pointer, size_t bytes, cudaMemLocation to, unsigned, cudaStream_t stream) {
  return MemPrefetchAsync(pointer, bytes, to.type == cudaMemLocationTypeDevice ? to.id : cudaCpuDeviceId, stream);
}

}  // namespace api
}  // namespace sim::runtime
