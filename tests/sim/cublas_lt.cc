// The stand-in cuBLASLt. A matmul launches a kernel and computes nothing, so descriptors hold nothing, and arguments
// that mean nothing here are left off the end.
#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstring>

namespace {

enum Status { kSuccess = 0, kExecutionFailed = 13, kNotSupported = 15 };

Status Create(void** object) {
  static char nothing;
  *object = &nothing;
  return kSuccess;
}

Status NotSimulated(const char* name) {
  fprintf(stderr, "sim: %s is not simulated\n", name);
  return kNotSupported;
}

}  // namespace

extern "C" {

size_t cublasLtGetVersion() { return 120900; }

int cublasLtCreate(void** handle) { return Create(handle); }
int cublasLtMatmulDescCreate(void** descriptor) { return Create(descriptor); }
int cublasLtMatmulPreferenceCreate(void** preference) { return Create(preference); }
int cublasLtMatrixLayoutCreate(void** layout) { return Create(layout); }

int cublasLtDestroy() { return kSuccess; }
int cublasLtMatmulDescDestroy() { return kSuccess; }
int cublasLtMatmulPreferenceDestroy() { return kSuccess; }
int cublasLtMatrixLayoutDestroy() { return kSuccess; }

int cublasLtMatmulDescSetAttribute() { return kSuccess; }
int cublasLtMatmulPreferenceSetAttribute() { return kSuccess; }
int cublasLtMatrixLayoutSetAttribute() { return kSuccess; }

int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int, void* results, int* count) {
  constexpr size_t kResultBytes = 96;  // sizeof(cublasLtMatmulHeuristicResult_t)
  memset(results, 0, kResultBytes);
  *count = 1;
  return kSuccess;
}

int cublasLtMatmul(void* handle, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*, void*,
                   void*, size_t, cudaStream_t stream) {
  return cudaLaunchKernel(handle, {}, {}, nullptr, 0, stream) ? kExecutionFailed : kSuccess;
}

int cublasLtMatmulAlgoCheck() { return NotSimulated(__func__); }
int cublasLtMatmulAlgoInit() { return NotSimulated(__func__); }
int cublasLtMatmulAlgoConfigGetAttribute() { return NotSimulated(__func__); }
int cublasLtMatmulAlgoConfigSetAttribute() { return NotSimulated(__func__); }

}  // extern "C"
