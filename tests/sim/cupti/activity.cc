// As much of CUPTI's activity API as a profiler needs to list kernels. Other kinds can be enabled, and stay empty.
#include <cstring>
#include <ctime>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "tests/sim/cupti/cupti.h"

namespace sim::cupti {
namespace {

// All records have one size. Each version of the kernel record only appends fields, so older readers can read it.
union Record {
  CUpti_ActivityKernel11 kernel;
  CUpti_ActivityExternalCorrelation correlation;
};

struct Activities {
  std::mutex mutex;
  CUpti_BuffersCallbackRequestFunc request = nullptr;
  CUpti_BuffersCallbackCompleteFunc complete = nullptr;
  std::set<std::string> names;  // Records point to these, and may outlive the kernel's module.
  uint8_t* buffer = nullptr;
  size_t capacity = 0;
  size_t used = 0;
};

// Never destroyed, since profilers flush at exit.
Activities& State() {
  static auto* const activities = new Activities;
  return *activities;
}

std::atomic<bool> enabled[CUPTI_ACTIVITY_KIND_COUNT];
std::atomic<CUpti_TimestampCallbackFunc> clock_callback;
thread_local std::vector<uint64_t> external_ids[CUPTI_EXTERNAL_CORRELATION_KIND_SIZE];

uint64_t Now() {
  if (const CUpti_TimestampCallbackFunc callback = clock_callback) return callback();
  timespec time = {};
  clock_gettime(CLOCK_REALTIME, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

void Flush(Activities& state) {
  if (state.buffer) state.complete(nullptr, 0, state.buffer, state.capacity, state.used);
  state.buffer = nullptr;
  state.capacity = state.used = 0;
}

void Append(Activities& state, const Record& record) {
  if (state.capacity - state.used < sizeof record) {
    Flush(state);
    size_t max_records = 0;
    if (state.request) state.request(&state.buffer, &state.capacity, &max_records);
    if (!state.buffer || state.capacity < sizeof record) return;
  }
  memcpy(state.buffer + state.used, &record, sizeof record);
  state.used += sizeof record;
}

CUptiResult CheckAccess() {
  return IsSlotHeldByAnother() ? CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED : AttachToDriver();
}

}  // namespace

void RecordKernel(const TracedCall& launch, const char* name, int device, uint32_t stream) {
  const bool concurrent = enabled[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL];
  if (!concurrent && !enabled[CUPTI_ACTIVITY_KIND_KERNEL]) return;
  Activities& state = State();
  const std::lock_guard lock(state.mutex);
  Record record = {};
  CUpti_ActivityKernel11& kernel = record.kernel;
  kernel.start = Now();
  for (int kind = 0; kind < CUPTI_EXTERNAL_CORRELATION_KIND_SIZE; ++kind) {
    if (!enabled[CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION] || external_ids[kind].empty()) continue;
    Append(state,
           {.correlation = {CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION, static_cast<CUpti_ExternalCorrelationKind>(kind),
                            external_ids[kind].back(), launch.correlation, 0}});
  }
  kernel.kind = concurrent ? CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL : CUPTI_ACTIVITY_KIND_KERNEL;
  kernel.name = state.names.emplace(name).first->c_str();
  kernel.deviceId = device;
  kernel.contextId = device + 1;
  kernel.streamId = stream;
  kernel.correlationId = launch.correlation;
  kernel.gridX = kernel.gridY = kernel.gridZ = kernel.blockX = kernel.blockY = kernel.blockZ = 1;
  kernel.end = kernel.completed = Now() + 1;
  Append(state, record);
}

bool AreActivitiesOn() { return enabled[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL] || enabled[CUPTI_ACTIVITY_KIND_KERNEL]; }

void StopActivities() {
  for (auto& flag : enabled) flag = false;
}

namespace api {

CUptiResult ActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                      CUpti_BuffersCallbackCompleteFunc complete) {
  if (!request || !complete) return CUPTI_ERROR_INVALID_PARAMETER;
  if (const CUptiResult error = CheckAccess()) return error;
  const std::lock_guard lock(State().mutex);
  State().request = request;
  State().complete = complete;
  return CUPTI_SUCCESS;
}

CUptiResult ActivityEnable(CUpti_ActivityKind kind) {
  if (kind >= CUPTI_ACTIVITY_KIND_COUNT) return CUPTI_ERROR_INVALID_KIND;
  if (const CUptiResult error = CheckAccess()) return error;
  enabled[kind] = true;
  return CUPTI_SUCCESS;
}

CUptiResult ActivityDisable(CUpti_ActivityKind kind) {
  if (kind >= CUPTI_ACTIVITY_KIND_COUNT) return CUPTI_ERROR_INVALID_KIND;
  enabled[kind] = false;
  return CUPTI_SUCCESS;
}

CUptiResult ActivityFlushAll(uint32_t) {
  const std::lock_guard lock(State().mutex);
  Flush(State());
  return CUPTI_SUCCESS;
}

CUptiResult ActivityGetNextRecord(uint8_t* buffer, size_t used, CUpti_Activity** record) {
  if (!buffer || !record) return CUPTI_ERROR_INVALID_PARAMETER;
  uint8_t* next = *record ? reinterpret_cast<uint8_t*>(*record) + sizeof(Record) : buffer;
  if (next + sizeof(Record) > buffer + used) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}

CUptiResult ActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t* dropped) {
  if (!dropped) return CUPTI_ERROR_INVALID_PARAMETER;
  *dropped = 0;
  return CUPTI_SUCCESS;
}

CUptiResult ActivityPushExternalCorrelationId(CUpti_ExternalCorrelationKind kind, uint64_t id) {
  if (kind >= CUPTI_EXTERNAL_CORRELATION_KIND_SIZE) return CUPTI_ERROR_INVALID_PARAMETER;
  external_ids[kind].push_back(id);
  return CUPTI_SUCCESS;
}

CUptiResult ActivityPopExternalCorrelationId(CUpti_ExternalCorrelationKind kind, uint64_t* id) {
  if (kind >= CUPTI_EXTERNAL_CORRELATION_KIND_SIZE) return CUPTI_ERROR_INVALID_PARAMETER;
  if (external_ids[kind].empty()) return CUPTI_ERROR_QUEUE_EMPTY;
  if (id) *id = external_ids[kind].back();
  external_ids[kind].pop_back();
  return CUPTI_SUCCESS;
}

CUptiResult ActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc callback) {
  clock_callback = callback;
  return CUPTI_SUCCESS;
}

CUptiResult GetTimestamp(uint64_t* time) {
  if (!time) return CUPTI_ERROR_INVALID_PARAMETER;
  *time = Now();
  return CUPTI_SUCCESS;
}

// These tune records and buffers that are not simulated.
CUptiResult ActivitySetAttribute(CUpti_ActivityAttribute, size_t*, void*) { return CUPTI_SUCCESS; }
CUptiResult ActivityEnableDriverApi(CUpti_CallbackId, uint8_t) { return CUPTI_SUCCESS; }
CUptiResult ActivityEnableRuntimeApi(CUpti_CallbackId, uint8_t) { return CUPTI_SUCCESS; }
CUptiResult ActivityEnableCudaEventDeviceTimestamps(uint8_t) { return CUPTI_SUCCESS; }

}  // namespace api
}  // namespace sim::cupti
