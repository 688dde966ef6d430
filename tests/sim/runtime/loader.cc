// Finding the driver as the real runtime does, and the error state of each thread.
#include <dlfcn.h>
#include <pthread.h>

#include <cstdio>

#include "tests/sim/error_text.h"
#include "tests/sim/runtime/runtime.h"

namespace sim::runtime {
namespace {

thread_local cudaError_t last_error;
thread_local bool per_thread_stream;

Driver legacy_driver;
Driver per_thread_driver;
cudaError_t load_result = cudaErrorInsufficientDriver;

#if CUDART_VERSION >= 12000
constexpr char kLookUpSymbol[] = "cuGetProcAddress_v2";
constexpr int kLookUpVersion = 12000;
PFN_cuGetProcAddress_v12000 get_proc_address;

CUresult LookUp(const char* name, void** function, int version, cuuint64_t flags, void* status = nullptr) {
  return get_proc_address(name, function, version, flags, As<CUdriverProcAddressQueryResult>(status));
}
#else
constexpr char kLookUpSymbol[] = "cuGetProcAddress";
constexpr int kLookUpVersion = 11030;
PFN_cuGetProcAddress_v11030 get_proc_address;

CUresult LookUp(const char* name, void** function, int version, cuuint64_t flags) {
  return get_proc_address(name, function, version, flags);
}
#endif

void Fill(Driver& driver, cuuint64_t flags) {
  // The per-thread forms came with CUDA 7, and an older version would select the legacy one.
  const int oldest = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM ? 7000 : 0;
#define SIM_LOOK_UP(name, version) \
  LookUp("cu" #name, As<void*>(&driver.name), (version) < oldest ? oldest : (version), flags);
  SIM_DRIVER_CALLS(SIM_LOOK_UP)
#undef SIM_LOOK_UP
}

void Load() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library) return;
  *As<void*>(&get_proc_address) = dlsym(library, kLookUpSymbol);
  if (!get_proc_address) return;
  LookUp("cuGetProcAddress", As<void*>(&get_proc_address), kLookUpVersion, CU_GET_PROC_ADDRESS_DEFAULT);
  Fill(legacy_driver, CU_GET_PROC_ADDRESS_DEFAULT);
  Fill(per_thread_driver, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
  load_result = static_cast<cudaError_t>(legacy_driver.Init(0));
}

cuuint64_t LookUpFlags(unsigned long long flags) {
  return flags == cudaEnableDefault && per_thread_stream ? cuuint64_t{cudaEnablePerThreadDefaultStream} : flags;
}

}  // namespace

Call::Call(const char* name, bool per_thread) : name_(name), outer_per_thread_stream_(per_thread_stream) {
  per_thread_stream = per_thread;
}

cudaError_t Call::Finish(cudaError_t result) {
  per_thread_stream = outer_per_thread_stream_;
  // cudaGetLastError returns an error without having failed.
  const bool failed = result != cudaSuccess && result != cudaErrorNotReady;
  if (failed) last_error = __builtin_strcmp(name_, "cudaGetLastError") == 0 ? cudaSuccess : result;
  return result;
}

cudaError_t Call::NotSimulated() const {
  fprintf(stderr, "sim: %s is not simulated\n", name_);
  return cudaErrorNotSupported;
}

cudaError_t LoadDriver() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, Load);
  return load_result;
}

const Driver& TheDriver() { return per_thread_stream ? per_thread_driver : legacy_driver; }

namespace api {

cudaError_t GetLastError() { return last_error; }
cudaError_t PeekAtLastError() { return last_error; }
cudaError_t RuntimeGetVersion(int* version) { return Answer(version, CUDART_VERSION); }

cudaError_t DriverGetVersion(int* version) {
  if (LoadDriver() == cudaErrorInsufficientDriver) return Answer(version, 0);
  return static_cast<cudaError_t>(TheDriver().DriverGetVersion(version));
}

#if CUDART_VERSION >= 12000
cudaError_t GetDriverEntryPointByVersion(const char* name, void** function, unsigned version, unsigned long long flags,
                                         cudaDriverEntryPointQueryResult* status) {
  if (const cudaError_t error = LoadDriver()) return error;
  return static_cast<cudaError_t>(LookUp(name, function, static_cast<int>(version), LookUpFlags(flags), status));
}

cudaError_t GetDriverEntryPoint(const char* name, void** function, unsigned long long flags,
                                cudaDriverEntryPointQueryResult* status) {
  return GetDriverEntryPointByVersion(name, function, CUDART_VERSION, flags, status);
}
#else
cudaError_t GetDriverEntryPoint(const char* name, void** function, unsigned long long flags) {
  if (const cudaError_t error = LoadDriver()) return error;
  return static_cast<cudaError_t>(LookUp(name, function, CUDART_VERSION, LookUpFlags(flags)));
}
#endif

}  // namespace api

extern "C" const char* cudaGetErrorName(cudaError_t error) {
  return ErrorName(error) ? ErrorName(error) : "unrecognized error code";
}

extern "C" const char* cudaGetErrorString(cudaError_t error) { return ErrorText(error, cudaGetErrorName(error)); }

// These mark a range for an outside profiler, and there is none.
extern "C" cudaError_t cudaProfilerStart() { return cudaSuccess; }
extern "C" cudaError_t cudaProfilerStop() { return cudaSuccess; }

}  // namespace sim::runtime
