// What the runtime's files share. Each file defines one family of calls in namespace api; see generate.py.
//
// The runtime is built once for each major version of CUDA. It uses no C++ library, so that C programs can link it.
#pragma once

#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

#include <cstdint>

// The driver calls that the runtime looks up: base name without `cu`, and the CUDA version of the signature.
#define SIM_DRIVER_CALLS(X)                          \
  X(Init, 2000)                                      \
  X(DriverGetVersion, 2020)                          \
  X(DeviceGetCount, 2000)                            \
  X(DeviceGetName, 2000)                             \
  X(DeviceGetUuid, 11040)                            \
  X(DeviceGetPCIBusId, 4010)                         \
  X(DeviceTotalMem, 3020)                            \
  X(DeviceGetAttribute, 2000)                        \
  X(DeviceCanAccessPeer, 4000)                       \
  X(DevicePrimaryCtxRetain, 7000)                    \
  X(DevicePrimaryCtxReset, 11000)                    \
  X(DevicePrimaryCtxGetState, 7000)                  \
  X(CtxGetCurrent, 4000)                             \
  X(CtxSetCurrent, 4000)                             \
  X(CtxGetDevice, 2000)                              \
  X(CtxSynchronize, 2000)                            \
  X(CtxSetLimit, 3010)                               \
  X(CtxGetLimit, 3010)                               \
  X(CtxGetStreamPriorityRange, 5050)                 \
  X(CtxEnablePeerAccess, 4000)                       \
  X(MemGetInfo, 3020)                                \
  X(MemAlloc, 3020)                                  \
  X(MemAllocPitch, 3020)                             \
  X(MemAllocManaged, 6000)                           \
  X(MemFree, 3020)                                   \
  X(MemHostAlloc, 2020)                              \
  X(MemFreeHost, 2000)                               \
  X(MemHostRegister, 6050)                           \
  X(MemHostUnregister, 4000)                         \
  X(MemHostGetDevicePointer, 3020)                   \
  X(PointerGetAttributes, 7000)                      \
  X(Array3DCreate, 3020)                             \
  X(ArrayDestroy, 2000)                              \
  X(MipmappedArrayCreate, 5000)                      \
  X(MipmappedArrayDestroy, 5000)                     \
  X(MemAllocAsync, 11020)                            \
  X(MemAllocFromPoolAsync, 11020)                    \
  X(MemFreeAsync, 11020)                             \
  X(MemPoolCreate, 11020)                            \
  X(MemPoolDestroy, 11020)                           \
  X(MemPoolTrimTo, 11020)                            \
  X(MemPoolGetAttribute, 11020)                      \
  X(MemPoolSetAttribute, 11020)                      \
  X(MemPoolSetAccess, 11020)                         \
  X(MemPoolExportToShareableHandle, 11020)           \
  X(MemPoolImportFromShareableHandle, 11020)         \
  X(MemPoolExportPointer, 11020)                     \
  X(MemPoolImportPointer, 11020)                     \
  X(DeviceGetDefaultMemPool, 11020)                  \
  X(DeviceGetMemPool, 11020)                         \
  X(DeviceSetMemPool, 11020)                         \
  X(IpcGetMemHandle, 4010)                           \
  X(IpcOpenMemHandle, 11000)                         \
  X(IpcCloseMemHandle, 4010)                         \
  X(IpcGetEventHandle, 4010)                         \
  X(IpcOpenEventHandle, 4010)                        \
  X(ImportExternalMemory, 10000)                     \
  X(ExternalMemoryGetMappedBuffer, 10000)            \
  X(ExternalMemoryGetMappedMipmappedArray, 10000)    \
  X(DestroyExternalMemory, 10000)                    \
  X(Memcpy, 4000)                                    \
  X(MemcpyAsync, 4000)                               \
  X(MemsetD8, 3020)                                  \
  X(MemsetD8Async, 3020)                             \
  X(MemPrefetchAsync, 8000)                          \
  X(StreamCreateWithPriority, 5050)                  \
  X(StreamDestroy, 4000)                             \
  X(StreamGetPriority, 5050)                         \
  X(StreamGetFlags, 5050)                            \
  X(StreamQuery, 2000)                               \
  X(StreamSynchronize, 2000)                         \
  X(StreamWaitEvent, 3020)                           \
  X(StreamBeginCapture, 10010)                       \
  X(StreamEndCapture, 10000)                         \
  X(StreamGetCaptureInfo, 11030)                     \
  X(ThreadExchangeStreamCaptureMode, 10010)          \
  X(EventCreate, 2000)                               \
  X(EventDestroy, 4000)                              \
  X(EventRecord, 2000)                               \
  X(EventQuery, 2000)                                \
  X(EventSynchronize, 2000)                          \
  X(EventElapsedTime, 2000)                          \
  X(GraphCreate, 10000)                              \
  X(GraphDestroy, 10000)                             \
  X(GraphGetNodes, 10000)                            \
  X(GraphAddMemAllocNode, 11040)                     \
  X(GraphAddMemFreeNode, 11040)                      \
  X(GraphInstantiateWithFlags, 11040)                \
  X(GraphUpload, 11010)                              \
  X(GraphLaunch, 10000)                              \
  X(GraphExecDestroy, 10000)                         \
  X(DeviceGraphMemTrim, 11040)                       \
  X(DeviceGetGraphMemAttribute, 11040)               \
  X(DeviceSetGraphMemAttribute, 11040)               \
  X(FuncGetAttribute, 2020)                          \
  X(FuncSetAttribute, 9000)                          \
  X(OccupancyMaxActiveBlocksPerMultiprocessor, 6050) \
  X(LaunchKernel, 4000)                              \
  X(LaunchHostFunc, 10000)                           \
  X(LibraryLoadData, 12000)                          \
  X(LibraryGetKernel, 12000)                         \
  SIM_DRIVER_CALLS_SINCE_12(X)                       \
  SIM_DRIVER_CALLS_SINCE_13(X)

#if CUDART_VERSION >= 12000
#define SIM_DRIVER_CALLS_SINCE_12(X) X(GraphAddNode, 12020) X(GraphInstantiateWithParams, 12000)
#else
#define SIM_DRIVER_CALLS_SINCE_12(X)
// CUDA 11 loads a module for each context. Borrowing CUDA 12's libraries leaves that book-keeping to the driver.
using CUlibrary = struct CUlib_st*;
using CUkernel = struct CUkern_st*;
using PFN_cuLibraryLoadData_v12000 = CUresult (*)(CUlibrary*, const void*, void*, void**, unsigned, void*, void**,
                                                  unsigned);
using PFN_cuLibraryGetKernel_v12000 = CUresult (*)(CUkernel*, CUlibrary, const char*);
#endif

#if CUDART_VERSION >= 13000
#define SIM_DRIVER_CALLS_SINCE_13(X) X(MemSetMemPool, 13000)
#else
#define SIM_DRIVER_CALLS_SINCE_13(X)
#endif

namespace sim::runtime {

struct Driver {
#define SIM_MEMBER(name, version) PFN_cu##name##_v##version name;
  SIM_DRIVER_CALLS(SIM_MEMBER)
#undef SIM_MEMBER
};

// What every exported function goes through.
class Call {
 public:
  Call(const char* name, bool per_thread_stream);

  template <class... Arguments>
  cudaError_t Run(cudaError_t (*function)(Arguments...), Arguments... arguments) {
    return Finish(function ? function(arguments...) : NotSimulated());
  }

  cudaError_t Finish(cudaError_t result);

 private:
  cudaError_t NotSimulated() const;

  const char* name_;
  bool outer_per_thread_stream_;
};

const char* ErrorName(cudaError_t error);

// Loads and initialises the driver, once.
cudaError_t LoadDriver();

// The driver's functions in the flavour of the call in progress. LoadDriver must have succeeded.
const Driver& TheDriver();

// Also makes a context current, as most runtime calls do.
cudaError_t EnsureContext();

// Calls the driver. Its error codes have the runtime's values.
template <class Function, class... Arguments>
cudaError_t WithoutContext(Function Driver::* function, Arguments... arguments) {
  if (const cudaError_t error = LoadDriver()) return error;
  return static_cast<cudaError_t>((TheDriver().*function)(arguments...));
}

template <class Function, class... Arguments>
cudaError_t InContext(Function Driver::* function, Arguments... arguments) {
  if (const cudaError_t error = EnsureContext()) return error;
  return static_cast<cudaError_t>((TheDriver().*function)(arguments...));
}

// For the many runtime types that have the layout of the driver's.
template <class To, class From>
To* As(From* pointer) {
  return reinterpret_cast<To*>(pointer);
}

inline CUdeviceptr AddressOf(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

template <class T, class Value>
cudaError_t Answer(T* out, Value value) {
  if (!out) return cudaErrorInvalidValue;
  *out = value;
  return cudaSuccess;
}

}  // namespace sim::runtime
