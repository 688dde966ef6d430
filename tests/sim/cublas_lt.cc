// The stand-in cuBLASLt. A matmul launches a kernel and computes nothing, so descriptors hold only types, and
// arguments that mean nothing here are left off the end.
#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstring>

// Its first two attributes.
struct Descriptor {
  int types[2];
};

namespace {

enum Status { kSuccess = 0, kExecutionFailed = 13, kNotSupported = 15 };

Status Create(Descriptor** object, Descriptor contents) {
  *object = new Descriptor(contents);
  return kSuccess;
}

Status Destroy(Descriptor* object) {
  delete object;
  return kSuccess;
}

Status NotSimulated(const char* name) {
  fprintf(stderr, "sim: %s is not simulated\n", name);
  return kNotSupported;
}

}  // namespace

extern "C" {

size_t cublasLtGetVersion() { return 120900; }

int cublasLtCreate(Descriptor** handle) { return Create(handle, {}); }
int cublasLtMatmulDescCreate(Descriptor** descriptor, int compute, int scale) {
  return Create(descriptor, {{compute, scale}});
}
int cublasLtMatmulPreferenceCreate(Descriptor** preference) { return Create(preference, {}); }
int cublasLtMatrixLayoutCreate(Descriptor** layout, int type) { return Create(layout, {{type}}); }

int cublasLtDestroy(Descriptor* handle) { return Destroy(handle); }
int cublasLtMatmulDescDestroy(Descriptor* descriptor) { return Destroy(descriptor); }
int cublasLtMatmulPreferenceDestroy(Descriptor* preference) { return Destroy(preference); }
int cublasLtMatrixLayoutDestroy(Descriptor* layout) { return Destroy(layout); }

int cublasLtMatmulDescSetAttribute() { return kSuccess; }
int cublasLtMatmulPreferenceSetAttribute() { return kSuccess; }
int cublasLtMatrixLayoutSetAttribute() { return kSuccess; }

int cublasLtMatmulDescGetAttribute(const Descriptor* descriptor, unsigned attribute, void* out, size_t bytes) {
  memset(out, 0, bytes);
  if (attribute < 2) memcpy(out, &descriptor->types[attribute], sizeof(int));
  return kSuccess;
}

int cublasLtMatrixLayoutGetAttribute(const Descriptor* layout, unsigned attribute, void* out, size_t bytes) {
  return cublasLtMatmulDescGetAttribute(layout, attribute, out, bytes);
}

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

int cublasLtMatmulAlgoConfigGetAttribute(void*, int, void* out, size_t bytes) {
  if (out) memset(out, 0, bytes);
  return kSuccess;
}

int cublasLtMatmulAlgoCheck() { return NotSimulated(__func__); }
int cublasLtMatmulAlgoInit() { return NotSimulated(__func__); }
int cublasLtMatmulAlgoConfigSetAttribute() { return NotSimulated(__func__); }

}  // extern "C"
