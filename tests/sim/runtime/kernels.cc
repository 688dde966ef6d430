// Kernels: the calls that nvcc emits to register them, and launches. A binary loads at its first launch.
#include <cstdlib>

#include "tests/sim/runtime/runtime.h"

namespace sim::runtime {
namespace {

// Racing threads may each load these, which wastes a handle and is otherwise harmless.
struct Binary {
  const void* image;
  CUlibrary library;
};

struct Kernel {
  const void* host_function;
  const char* name;
  Binary* binary;
  CUkernel handle;
  Kernel* next;
};

constexpr size_t kBuckets = 16381;
Kernel* buckets[kBuckets];

// Stands for any function that nothing registered, so that a test can launch without nvcc.
Binary empty_binary = {"", nullptr};
Kernel unregistered_kernel = {nullptr, "kernel", &empty_binary, nullptr, nullptr};

struct LaunchShape {
  uint3 grid;
  uint3 block;
  size_t shared_bytes;
  cudaStream_t stream;
};
thread_local LaunchShape pushed_shape;

Kernel*& BucketOf(const void* host_function) { return buckets[AddressOf(host_function) % kBuckets]; }

Kernel& Find(const void* host_function) {
  for (Kernel* kernel = __atomic_load_n(&BucketOf(host_function), __ATOMIC_ACQUIRE); kernel; kernel = kernel->next) {
    if (kernel->host_function == host_function) return *kernel;
  }
  return unregistered_kernel;
}

// Null if there is no driver, which the call that takes it then reports.
CUfunction Resolve(const void* host_function) {
  Kernel& kernel = Find(host_function);
  CUkernel handle = __atomic_load_n(&kernel.handle, __ATOMIC_ACQUIRE);
  if (handle) return As<CUfunc_st>(handle);
  CUlibrary library = __atomic_load_n(&kernel.binary->library, __ATOMIC_ACQUIRE);
  if (!library) {
    WithoutContext(&Driver::LibraryLoadData, &library, kernel.binary->image, nullptr, nullptr, 0, nullptr, nullptr, 0);
    __atomic_store_n(&kernel.binary->library, library, __ATOMIC_RELEASE);
  }
  WithoutContext(&Driver::LibraryGetKernel, &handle, library, kernel.name);
  __atomic_store_n(&kernel.handle, handle, __ATOMIC_RELEASE);
  return As<CUfunc_st>(handle);
}

}  // namespace

namespace api {

cudaError_t LaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                         cudaStream_t stream) {
  return InContext(&Driver::LaunchKernel, Resolve(function), grid.x, grid.y, grid.z, block.x, block.y, block.z,
                   shared_bytes, stream, arguments, nullptr);
}

cudaError_t LaunchCooperativeKernel(const void* function, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                                    cudaStream_t stream) {
  return LaunchKernel(function, grid, block, arguments, shared_bytes, stream);
}

cudaError_t LaunchKernelExC(const cudaLaunchConfig_t* shape, const void* function, void** arguments) {
  if (!shape) return cudaErrorInvalidValue;
  return LaunchKernel(function, shape->gridDim, shape->blockDim, arguments, shape->dynamicSmemBytes, shape->stream);
}

cudaError_t GetFuncBySymbol(cudaFunction_t* handle, const void* function) {
  if (const cudaError_t error = EnsureContext()) return error;
  return Answer(handle, Resolve(function));
}

cudaError_t FuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  return InContext(&Driver::FuncSetAttribute, Resolve(function), static_cast<CUfunction_attribute>(attribute), value);
}

// Newer toolkits append fields, so only those that every version has are written.
cudaError_t FuncGetAttributes(cudaFuncAttributes* out, const void* function) {
  if (!out) return cudaErrorInvalidValue;
  if (const cudaError_t error = EnsureContext()) return error;
  const auto get = [handle = Resolve(function)](CUfunction_attribute attribute) {
    int value = 0;
    TheDriver().FuncGetAttribute(&value, attribute, handle);
    return value;
  };
  out->sharedSizeBytes = get(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
  out->constSizeBytes = get(CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES);
  out->localSizeBytes = get(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES);
  out->maxThreadsPerBlock = get(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  out->numRegs = get(CU_FUNC_ATTRIBUTE_NUM_REGS);
  out->ptxVersion = get(CU_FUNC_ATTRIBUTE_PTX_VERSION);
  out->binaryVersion = get(CU_FUNC_ATTRIBUTE_BINARY_VERSION);
  out->cacheModeCA = get(CU_FUNC_ATTRIBUTE_CACHE_MODE_CA);
  out->maxDynamicSharedSizeBytes = get(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
  out->preferredShmemCarveout = get(CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT);
  return cudaSuccess;
}

cudaError_t OccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* function, int threads, size_t bytes) {
  return InContext(&Driver::OccupancyMaxActiveBlocksPerMultiprocessor, blocks, Resolve(function), threads, bytes);
}

cudaError_t OccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* function, int threads,
                                                               size_t bytes, unsigned) {
  return OccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, bytes);
}

}  // namespace api

// The toolkit declares these in crt/host_runtime.h. Arguments that mean nothing here are left off the end.
extern "C" {

void** __cudaRegisterFatBinary(void* image) {
  auto* binary = static_cast<Binary*>(malloc(sizeof(Binary)));
  *binary = {image, nullptr};
  return As<void*>(binary);
}

void __cudaRegisterFunction(void** binary, const char* host_function, char*, const char* name) {
  auto* kernel = static_cast<Kernel*>(malloc(sizeof(Kernel)));
  *kernel = {host_function, name, As<Binary>(binary), nullptr, BucketOf(host_function)};
  __atomic_store_n(&BucketOf(host_function), kernel, __ATOMIC_RELEASE);
}

void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterVar() {}
char __cudaInitModule() { return 1; }

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
  pushed_shape = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, cudaStream_t* stream) {
  *grid = pushed_shape.grid;
  *block = pushed_shape.block;
  *shared_bytes = pushed_shape.shared_bytes;
  *stream = pushed_shape.stream;
  return cudaSuccess;
}

#if CUDART_VERSION >= 13000
// The host function serves as its own kernel handle.
cudaError_t __cudaGetKernel(const void** kernel, const void* function) { return Answer(kernel, function); }

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                               cudaStream_t stream) {
  return Call(__func__, false).Run(api::LaunchKernel, kernel, grid, block, arguments, shared_bytes, stream);
}

cudaError_t __cudaLaunchKernel_ptsz(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                                    cudaStream_t stream) {
  return Call(__func__, true).Run(api::LaunchKernel, kernel, grid, block, arguments, shared_bytes, stream);
}
#endif

}  // extern "C"
}  // namespace sim::runtime
