// The stand-in NVML. It sees every card, whatever CUDA_VISIBLE_DEVICES says.
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>

#include <algorithm>
#include <atomic>
#include <cstdio>

#include "tests/sim/machine.h"

struct nvmlDevice_st {};

namespace {

using sim::GetOptions;

nvmlDevice_st handles[sim::kMaxCards];
std::atomic<int> users;

sim::Machine* TheMachine() {
  static sim::Machine* const machine = sim::Machine::Open();
  return machine;
}

int CardOf(nvmlDevice_t device) { return static_cast<int>(device - handles); }

nvmlReturn_t Check(nvmlDevice_t device, const void* out) {
  if (users == 0) return NVML_ERROR_UNINITIALIZED;
  return out && device >= handles && device < handles + GetOptions().gpus ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t CopyText(const std::string& text, char* out, unsigned length) {
  if (text.size() >= length) return NVML_ERROR_INSUFFICIENT_SIZE;
  snprintf(out, length, "%s", text.c_str());
  return NVML_SUCCESS;
}

template <class Predicate>
nvmlReturn_t FindHandle(nvmlDevice_t* device, Predicate matches) {
  if (const nvmlReturn_t error = Check(handles, device)) return error;
  for (int card = 0; card < GetOptions().gpus; ++card) {
    if (!matches(card)) continue;
    *device = &handles[card];
    return NVML_SUCCESS;
  }
  return NVML_ERROR_NOT_FOUND;
}

// What the driver keeps for itself, outside the capacity that CUDA reports: 480 MiB of an 80 GB card.
uint64_t Reserved() { return std::min(480 * sim::kMiB, GetOptions().memory / 128); }

template <class Process>
nvmlReturn_t ListProcesses(nvmlDevice_t device, unsigned* count, Process* out) {
  if (const nvmlReturn_t error = Check(device, count)) return error;
  if (GetOptions().integrated) return NVML_ERROR_NOT_SUPPORTED;
  const auto processes = TheMachine()->Processes(CardOf(device));
  const bool fits = processes.size() <= *count;
  *count = processes.size();
  if (!fits) return NVML_ERROR_INSUFFICIENT_SIZE;
  if (!out && !processes.empty()) return NVML_ERROR_INVALID_ARGUMENT;
  for (const auto& [pid, bytes] : processes) {
    out->pid = pid;
    out->usedGpuMemory = bytes;
    if constexpr (requires { out->gpuInstanceId; }) out->gpuInstanceId = out->computeInstanceId = ~0U;
    ++out;
  }
  return NVML_SUCCESS;
}

}  // namespace

extern "C" {

nvmlReturn_t nvmlInit_v2() {
  if (!TheMachine()) return NVML_ERROR_DRIVER_NOT_LOADED;
  ++users;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlInit() { return nvmlInit_v2(); }
nvmlReturn_t nvmlInitWithFlags(unsigned) { return nvmlInit_v2(); }

nvmlReturn_t nvmlShutdown() {
  if (users == 0) return NVML_ERROR_UNINITIALIZED;
  --users;
  return NVML_SUCCESS;
}

const char* nvmlErrorString(nvmlReturn_t result) {
  switch (result) {
    case NVML_SUCCESS:
      return "Success";
    case NVML_ERROR_UNINITIALIZED:
      return "Uninitialized";
    case NVML_ERROR_INVALID_ARGUMENT:
      return "Invalid Argument";
    case NVML_ERROR_NOT_SUPPORTED:
      return "Not Supported";
    case NVML_ERROR_NOT_FOUND:
      return "Not Found";
    case NVML_ERROR_INSUFFICIENT_SIZE:
      return "Insufficient Size";
    case NVML_ERROR_DRIVER_NOT_LOADED:
      return "Driver Not Loaded";
    default:
      return "Unknown Error";
  }
}

nvmlReturn_t nvmlSystemGetDriverVersion(char* version, unsigned length) {
  if (const nvmlReturn_t error = Check(handles, version)) return error;
  return CopyText(std::to_string(GetOptions().driver) + ".54", version, length);
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int* version) {
  if (!version) return NVML_ERROR_INVALID_ARGUMENT;
  *version = sim::DriverCudaVersion();
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  if (const nvmlReturn_t error = Check(handles, count)) return error;
  *count = GetOptions().gpus;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  const nvmlReturn_t result = FindHandle(device, [&](unsigned card) { return card == index; });
  return result == NVML_ERROR_NOT_FOUND ? NVML_ERROR_INVALID_ARGUMENT : result;
}

nvmlReturn_t nvmlDeviceGetCount(unsigned* count) { return nvmlDeviceGetCount_v2(count); }
nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t* device) {
  return nvmlDeviceGetHandleByIndex_v2(index, device);
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  return FindHandle(device, [&](int card) {
    const bool found = uuid && sim::CardUuidText(card) == uuid;
    if (!found) fprintf(stderr, "sim: NVML initialised card %d to compare its UUID\n", card);
    return found;
  });
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char* id, nvmlDevice_t* device) {
  unsigned bus = 0;
  if (!id || sscanf(id, "%*x:%x:", &bus) != 1) return NVML_ERROR_INVALID_ARGUMENT;
  return FindHandle(device, [&](int card) { return sim::CardPciBus(card) == static_cast<int>(bus); });
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned* index) {
  if (const nvmlReturn_t error = Check(device, index)) return error;
  *index = CardOf(device);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* name, unsigned length) {
  if (const nvmlReturn_t error = Check(device, name)) return error;
  return CopyText(sim::kCardName, name, length);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned length) {
  if (const nvmlReturn_t error = Check(device, uuid)) return error;
  return CopyText(sim::CardUuidText(CardOf(device)), uuid, length);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  if (const nvmlReturn_t error = Check(device, memory)) return error;
  if (GetOptions().integrated) return NVML_ERROR_NOT_SUPPORTED;
  if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  memory->reserved = Reserved();
  memory->total = GetOptions().memory + memory->reserved;
  memory->used = TheMachine()->Used(CardOf(device));
  memory->free = GetOptions().memory - memory->used;
  return NVML_SUCCESS;
}

// The first version counts the reserved memory as used.
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  if (const nvmlReturn_t error = Check(device, memory)) return error;
  nvmlMemory_v2_t detailed = {};
  detailed.version = nvmlMemory_v2;
  if (const nvmlReturn_t error = nvmlDeviceGetMemoryInfo_v2(device, &detailed)) return error;
  *memory = {detailed.total, detailed.free, detailed.used + detailed.reserved};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned* count, nvmlProcessInfo_v1_t* out) {
  return ListProcesses(device, count, out);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v2(nvmlDevice_t device, unsigned* count, nvmlProcessInfo_v2_t* out) {
  return ListProcesses(device, count, out);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* count, nvmlProcessInfo_t* out) {
  struct LongerProcessInfo : nvmlProcessInfo_t {
    unsigned long long protected_bytes;
  };
  if (GetOptions().driver == 535) return ListProcesses(device, count, static_cast<LongerProcessInfo*>(out));
  return ListProcesses(device, count, out);
}

nvmlReturn_t nvmlDeviceGetCurrPcieLinkGeneration(nvmlDevice_t device, unsigned* generation) {
  if (const nvmlReturn_t error = Check(device, generation)) return error;
  *generation = 4;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t device, unsigned* lanes) {
  if (const nvmlReturn_t error = Check(device, lanes)) return error;
  *lanes = 16;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkCapability(nvmlDevice_t, unsigned, nvmlNvLinkCapability_t, unsigned*) {
  return NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t, unsigned, nvmlEnableState_t*) { return NVML_ERROR_NOT_SUPPORTED; }

// The cards have no NVLink. PyTorch insists that these exist.
nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t, unsigned, nvmlIntNvLinkDeviceType_t*) {
  return NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t, unsigned, nvmlPciInfo_t*) {
  return NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfoV_t* fabric) {
  if (const nvmlReturn_t error = Check(device, fabric)) return error;
  fabric->state = NVML_GPU_FABRIC_STATE_NOT_SUPPORTED;
  return NVML_SUCCESS;
}

}  // extern "C"
