// Devices and their primary contexts.
#include <cstddef>

#include "tests/sim/runtime/runtime.h"

namespace sim::runtime {
namespace {

constexpr int kMaxDevices = 16;
CUcontext primary_contexts[kMaxDevices];  // Those that this runtime has retained.
thread_local int chosen_device;

cudaError_t RetainPrimary(int device, CUcontext* context) {
  unsigned flags = 0;
  int active = 0;
  if (const cudaError_t error = WithoutContext(&Driver::DevicePrimaryCtxGetState, device, &flags, &active))
    return error;
  *context = __atomic_load_n(&primary_contexts[device], __ATOMIC_ACQUIRE);
  if (*context && active) return cudaSuccess;
  if (const cudaError_t error = WithoutContext(&Driver::DevicePrimaryCtxRetain, context, device)) return error;
  __atomic_store_n(&primary_contexts[device], *context, __ATOMIC_RELEASE);
  return cudaSuccess;
}

cudaError_t UsePrimary(int device) {
  CUcontext context = nullptr;
  if (const cudaError_t error = RetainPrimary(device, &context)) return error;
  return WithoutContext(&Driver::CtxSetCurrent, context);
}

// Counts cudaDeviceReset calls, after which each thread has to look at its context again.
int resets;
thread_local int resets_seen;

int CurrentDevice() {
  int device = chosen_device;
  TheDriver().CtxGetDevice(&device);
  return device;
}

}  // namespace

cudaError_t EnsureContext() {
  CUcontext context = nullptr;
  if (const cudaError_t error = WithoutContext(&Driver::CtxGetCurrent, &context)) return error;
  if (!context) return UsePrimary(chosen_device);
  const int resets_now = __atomic_load_n(&resets, __ATOMIC_RELAXED);
  if (resets_seen == resets_now) return cudaSuccess;
  resets_seen = resets_now;
  const int device = CurrentDevice();
  return context == __atomic_load_n(&primary_contexts[device], __ATOMIC_ACQUIRE) ? UsePrimary(device) : cudaSuccess;
}

namespace api {

cudaError_t GetDeviceCount(int* count) {
  if (count) *count = 0;
  return WithoutContext(&Driver::DeviceGetCount, count);
}

cudaError_t GetDevice(int* device) {
  CUcontext context = nullptr;
  if (const cudaError_t error = WithoutContext(&Driver::CtxGetCurrent, &context)) return error;
  return Answer(device, context ? CurrentDevice() : chosen_device);
}

cudaError_t SetDevice(int device) {
#if CUDART_VERSION >= 12000
  if (const cudaError_t error = UsePrimary(device)) return error;
#else
  // Before CUDA 12 the context waits for the first call that needs it.
  unsigned flags = 0;
  int active = 0;
  if (const cudaError_t error = WithoutContext(&Driver::DevicePrimaryCtxGetState, device, &flags, &active))
    return error;
  TheDriver().CtxSetCurrent(nullptr);
#endif
  chosen_device = device;
  return cudaSuccess;
}

cudaError_t DeviceReset() {
  if (const cudaError_t error = GetDevice(&chosen_device)) return error;
  const cudaError_t result = WithoutContext(&Driver::DevicePrimaryCtxReset, chosen_device);
  TheDriver().CtxSetCurrent(nullptr);
  __atomic_add_fetch(&resets, 1, __ATOMIC_RELAXED);
  return result;
}

cudaError_t ThreadExit() { return DeviceReset(); }
cudaError_t DeviceSynchronize() { return InContext(&Driver::CtxSynchronize); }

cudaError_t DeviceSetLimit(cudaLimit limit, size_t value) {
  return InContext(&Driver::CtxSetLimit, static_cast<CUlimit>(limit), value);
}

cudaError_t DeviceGetLimit(size_t* value, cudaLimit limit) {
  return InContext(&Driver::CtxGetLimit, value, static_cast<CUlimit>(limit));
}

cudaError_t DeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return WithoutContext(&Driver::DeviceGetAttribute, value, static_cast<CUdevice_attribute>(attribute), device);
}

cudaError_t DeviceGetPCIBusId(char* text, int length, int device) {
  return WithoutContext(&Driver::DeviceGetPCIBusId, text, length, device);
}

cudaError_t DeviceGetStreamPriorityRange(int* least, int* greatest) {
  return InContext(&Driver::CtxGetStreamPriorityRange, least, greatest);
}

cudaError_t DeviceCanAccessPeer(int* can, int device, int peer) {
  return WithoutContext(&Driver::DeviceCanAccessPeer, can, device, peer);
}

cudaError_t DeviceEnablePeerAccess(int peer, unsigned flags) {
  CUcontext context = nullptr;
  if (const cudaError_t error = RetainPrimary(peer, &context)) return error;
  return InContext(&Driver::CtxEnablePeerAccess, context, flags);
}

cudaError_t GetDeviceProperties(cudaDeviceProp* out, int device) {
  if (!out) return cudaErrorInvalidValue;
  *out = {};
  if (const cudaError_t error = WithoutContext(&Driver::DeviceTotalMem, &out->totalGlobalMem, device)) return error;
  TheDriver().DeviceGetName(out->name, sizeof out->name, device);
  TheDriver().DeviceGetUuid(&out->uuid, device);
  const auto get = [device](cudaDeviceAttr attribute) {
    int value = 0;
    DeviceGetAttribute(&value, attribute, device);
    return value;
  };
  out->major = get(cudaDevAttrComputeCapabilityMajor);
  out->minor = get(cudaDevAttrComputeCapabilityMinor);
  out->multiProcessorCount = get(cudaDevAttrMultiProcessorCount);
  out->maxThreadsPerMultiProcessor = get(cudaDevAttrMaxThreadsPerMultiProcessor);
  out->maxBlocksPerMultiProcessor = get(cudaDevAttrMaxBlocksPerMultiprocessor);
  out->warpSize = get(cudaDevAttrWarpSize);
  out->maxThreadsPerBlock = get(cudaDevAttrMaxThreadsPerBlock);
  for (int axis = 0; axis < 3; ++axis) {
    out->maxThreadsDim[axis] = get(static_cast<cudaDeviceAttr>(cudaDevAttrMaxBlockDimX + axis));
    out->maxGridSize[axis] = get(static_cast<cudaDeviceAttr>(cudaDevAttrMaxGridDimX + axis));
  }
  out->regsPerBlock = get(cudaDevAttrMaxRegistersPerBlock);
  out->regsPerMultiprocessor = get(cudaDevAttrMaxRegistersPerMultiprocessor);
  out->sharedMemPerBlock = get(cudaDevAttrMaxSharedMemoryPerBlock);
  out->sharedMemPerBlockOptin = get(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  out->sharedMemPerMultiprocessor = get(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  out->totalConstMem = get(cudaDevAttrTotalConstantMemory);
  out->l2CacheSize = get(cudaDevAttrL2CacheSize);
  out->memoryBusWidth = get(cudaDevAttrGlobalMemoryBusWidth);
  out->textureAlignment = get(cudaDevAttrTextureAlignment);
  out->pciBusID = get(cudaDevAttrPciBusId);
  out->integrated = get(cudaDevAttrIntegrated);
  out->unifiedAddressing = get(cudaDevAttrUnifiedAddressing);
  out->canMapHostMemory = get(cudaDevAttrCanMapHostMemory);
  out->managedMemory = get(cudaDevAttrManagedMemory);
  out->concurrentManagedAccess = get(cudaDevAttrConcurrentManagedAccess);
  out->concurrentKernels = get(cudaDevAttrConcurrentKernels);
  out->cooperativeLaunch = get(cudaDevAttrCooperativeLaunch);
  out->streamPrioritiesSupported = get(cudaDevAttrStreamPrioritiesSupported);
  return cudaSuccess;
}

}  // namespace api
}  // namespace sim::runtime
