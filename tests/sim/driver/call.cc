// Entering the driver: tracing, look-up by name, and error texts.
#include "tests/sim/driver/call.h"

#include <cstdio>
#include <cstring>
#include <utility>

#include "tests/sim/driver/driver.h"
#include "tests/sim/error_text.h"

extern "C" {
sim::TracerSlot sim_tracer_slot;
}

namespace sim::driver {
namespace {

thread_local const Call* current_call;

CUresult Admit(const char* name, bool needs_init) {
  if (Tracer* tracer = ActiveTracer(); tracer && !tracer->AdmitCall()) {
    fprintf(stderr, "sim: %s was called inside a CUPTI callback\n", name);
    return CUDA_ERROR_NOT_PERMITTED;
  }
  if (needs_init && !IsInitialized()) return CUDA_ERROR_NOT_INITIALIZED;
  const char* refused = GetOptions().refused_call;
  return refused && strcmp(refused, name) == 0 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

}  // namespace

Tracer* ActiveTracer() { return sim_tracer_slot.load(std::memory_order_acquire); }

Call::Call(const char* name, uint32_t id, const void* parameters, bool per_thread_stream, bool needs_init)
    : traced_{name, id, parameters},
      outer_(std::exchange(current_call, this)),
      tracer_(ActiveTracer()),
      per_thread_stream_(per_thread_stream),
      refusal_(Admit(name, needs_init)) {
  if (tracer_) tracer_->Enter(traced_, CurrentContext());
}

const Call& Call::Current() { return *current_call; }

CUresult Call::NotSimulated() const {
  fprintf(stderr, "sim: %s is not simulated\n", traced_.name);
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult Call::Finish(CUresult result) {
  traced_.result = result;
  if (tracer_) tracer_->Exit(traced_, CurrentContext());
  current_call = outer_;
  return result;
}

namespace api {

CUresult GetProcAddress(const char* name, void** function, int version, cuuint64_t flags,
                        CUdriverProcAddressQueryResult* status) {
  if (!name || !function || version > DriverCudaVersion()) return CUDA_ERROR_INVALID_VALUE;
  const bool per_thread = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
  const auto rank = [](const EntryPoint& entry) { return std::pair(entry.per_thread_stream, entry.since_version); };
  const EntryPoint* best = nullptr;
  auto missing = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  for (const EntryPoint& entry : EntryPoints()) {
    if (strcmp(entry.base_name, name) != 0) continue;
    missing = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
    if (entry.since_version > version || (entry.per_thread_stream && !per_thread)) continue;
    if (!best || rank(entry) > rank(*best)) best = &entry;
  }
  *function = best ? best->function : nullptr;
  if (status) *status = best ? CU_GET_PROC_ADDRESS_SUCCESS : missing;
  return CUDA_SUCCESS;
}

CUresult GetProcAddress(const char* name, void** function, int version, cuuint64_t flags) {
  const CUresult result = GetProcAddress(name, function, version, flags, nullptr);
  // Having no status to set, the older form reports a missing name as an error.
  return result == CUDA_SUCCESS && !*function ? CUDA_ERROR_NOT_FOUND : result;
}

CUresult DriverGetVersion(int* version) { return Answer(version, DriverCudaVersion()); }

CUresult GetErrorName(CUresult error, const char** name) {
  *name = ErrorName(error);
  return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult GetErrorString(CUresult error, const char** text) {
  *text = ErrorText(error, ErrorName(error));
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// The driver's error log stays empty.
CUresult LogsRegisterCallback(CUlogsCallback, void*, CUlogsCallbackHandle* handle) {
  if (handle) *handle = nullptr;
  return CUDA_SUCCESS;
}

CUresult LogsUnregisterCallback(CUlogsCallbackHandle) { return CUDA_SUCCESS; }

}  // namespace api
}  // namespace sim::driver
