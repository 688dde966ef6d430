// The stand-in cuBLAS, which like the real one carries a runtime of its own. Its routines launch a kernel and compute
// nothing, so arguments that mean nothing here are left off the end.
#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstdlib>

struct Handle {
  void* buffers[3];
  cudaStream_t stream;
  int math_mode;
  int pointer_mode;
};

namespace {

enum Status { kSuccess = 0, kNotInitialized = 1, kAllocationFailed = 3, kExecutionFailed = 13, kNotSupported = 15 };

Status Launch(const Handle* handle) {
  if (!handle) return kNotInitialized;
  return cudaLaunchKernel(handle, {}, {}, nullptr, 0, handle->stream) ? kExecutionFailed : kSuccess;
}

Status NotSimulated(const char* name) {
  fprintf(stderr, "sim: %s is not simulated\n", name);
  return kNotSupported;
}

template <class T>
Status Set(Handle* handle, T Handle::* setting, T value) {
  if (!handle) return kNotInitialized;
  handle->*setting = value;
  return kSuccess;
}

template <class T>
Status Get(const Handle* handle, T Handle::* setting, T* value) {
  if (!handle) return kNotInitialized;
  *value = handle->*setting;
  return kSuccess;
}

}  // namespace

extern "C" {

int cublasDestroy_v2(Handle* handle) {
  if (!handle) return kNotInitialized;
  for (void* buffer : handle->buffers) cudaFree(buffer);
  free(handle);
  return kSuccess;
}

int cublasCreate_v2(Handle** out) {
  size_t total = 0;
  if (cudaMemGetInfo(nullptr, &total)) return kNotInitialized;
  // The workspace shrinks with a small card, as a context does.
  const size_t sizes[] = {1 << 10, 128 << 10, total >= 4UL << 30 ? 64 << 20 : total / 256};
  auto* handle = static_cast<Handle*>(calloc(1, sizeof(Handle)));
  for (int i = 0; i < 3; ++i) {
    if (cudaMalloc(&handle->buffers[i], sizes[i]) == cudaSuccess) continue;
    cublasDestroy_v2(handle);
    return kAllocationFailed;
  }
  *out = handle;
  return kSuccess;
}

const char* cublasGetStatusString() { return "an error in the simulated cuBLAS"; }

// Newer than any that a framework asks for.
int cublasGetProperty(int, int* part) { return *part = 99, kSuccess; }
int cublasGetVersion_v2(Handle*, int* version) { return *version = 999999, kSuccess; }

int cublasSetStream_v2(Handle* handle, cudaStream_t stream) { return Set(handle, &Handle::stream, stream); }
int cublasGetStream_v2(Handle* handle, cudaStream_t* stream) { return Get(handle, &Handle::stream, stream); }
int cublasSetMathMode(Handle* handle, int mode) { return Set(handle, &Handle::math_mode, mode); }
int cublasGetMathMode(Handle* handle, int* mode) { return Get(handle, &Handle::math_mode, mode); }
int cublasSetPointerMode_v2(Handle* handle, int mode) { return Set(handle, &Handle::pointer_mode, mode); }
int cublasGetPointerMode_v2(Handle* handle, int* mode) { return Get(handle, &Handle::pointer_mode, mode); }
int cublasSetWorkspace_v2(Handle* handle) { return handle ? kSuccess : kNotInitialized; }
int cublasSetSmCountTarget(Handle* handle) { return handle ? kSuccess : kNotInitialized; }

// One function a routine, from generate.py.
#include "cublas_routines.inc"

}  // extern "C"
