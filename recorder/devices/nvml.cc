#include "recorder/devices/nvml.h"

#include <dlfcn.h>
#include <nvml.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <mutex>

#include "recorder/session/fork_guard.h"
#include "recorder/session/loader.h"

namespace whyoom::recorder {
namespace {

using ListProcesses = decltype(&nvmlDeviceGetComputeRunningProcesses_v3);

struct Nvml {
  decltype(&nvmlInit_v2) initialise;
  decltype(&nvmlDeviceGetHandleByPciBusId_v2) card_at_bus_id;
  decltype(&nvmlDeviceGetHandleByUUID) card_with_uuid;
  decltype(&nvmlDeviceGetUUID) uuid;
  decltype(&nvmlDeviceGetMemoryInfo) memory;
  ListProcesses compute_processes;
  ListProcesses graphics_processes;
};

constinit std::atomic<const Nvml*> loaded_nvml{nullptr};
constinit std::atomic<bool> nvml_initialised{false};

// A search by UUID initialises every GPU that it passes, so it is only for a MIG instance, which has no bus id.
nvmlDevice_t search_for_card(const Nvml& nvml, const DeviceIdentity& device) {
  nvmlDevice_t card = nullptr;
  char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE] = {};
  const bool found = (nvml.card_at_bus_id(device.pci_bus_id.c_str(), &card) == NVML_SUCCESS &&
                      nvml.uuid(card, uuid, sizeof uuid) == NVML_SUCCESS && device.uuid == uuid) ||
                     nvml.card_with_uuid(("MIG" + device.uuid.substr(3)).c_str(), &card) == NVML_SUCCESS ||
                     nvml.card_with_uuid(device.uuid.c_str(), &card) == NVML_SUCCESS;
  return found ? card : nullptr;
}

nvmlDevice_t find_card(const Nvml& nvml, const DeviceIdentity& device) {
  static constinit std::mutex mutex;
  static auto& cards = *new std::map<std::string, nvmlDevice_t>;
  const std::lock_guard lock(mutex);
  const auto [entry, added] = cards.try_emplace(device.uuid);
  if (added) entry->second = search_for_card(nvml, device);
  return entry->second;
}

// Drivers from 535.43 to 535.86 write 32 bytes for each process, where their successors write the header's 24. So the
// stride is the one that accounts for all that the driver wrote.
bool list_processes(ListProcesses list, nvmlDevice_t card, CardUse& use) {
  constexpr unsigned kMostProcesses = 512;
  constexpr uint32_t kPidLimit = 1 << 22;
  constexpr size_t kStrides[] = {sizeof(nvmlProcessInfo_t), 32};
  unsigned count = kMostProcesses;
  std::vector<char> buffer((kMostProcesses + 1) * kStrides[1]);  // bytes, since a struct's padding is not zeroed
  if (list == nullptr || list(card, &count, reinterpret_cast<nvmlProcessInfo_t*>(buffer.data())) != NVML_SUCCESS)
    return false;
  for (const size_t stride : kStrides) {
    std::vector<nvmlProcessInfo_t> processes(std::min(count, kMostProcesses));
    for (size_t index = 0; index < processes.size(); ++index) {
      std::memcpy(&processes[index], buffer.data() + index * stride, sizeof processes[0]);
    }
    const char* end = buffer.data() + processes.size() * stride;
    const bool wrote_beyond = std::any_of(end, end + stride, [](char byte) { return byte != 0; });
    if (wrote_beyond || std::ranges::any_of(processes, [](const auto& process) { return process.pid > kPidLimit; }))
      continue;
    const std::vector<uint32_t> listed_before = use.pids;
    for (const nvmlProcessInfo_t& process : processes) {
      if (std::ranges::count(listed_before, process.pid) != 0) continue;
      use.pids.push_back(process.pid);
      const bool known = process.usedGpuMemory != static_cast<unsigned long long>(NVML_VALUE_NOT_AVAILABLE);
      use.process_bytes.push_back(known ? process.usedGpuMemory : 0);
    }
    return true;
  }
  return false;
}

}  // namespace

void load_nvml() {
  void* library = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL);
  Nvml nvml{};
  bind(nvml.compute_processes, library, "nvmlDeviceGetComputeRunningProcesses_v3");
  bind(nvml.graphics_processes, library, "nvmlDeviceGetGraphicsRunningProcesses_v3");
  if (bind(nvml.initialise, library, "nvmlInit_v2") &&
      bind(nvml.card_at_bus_id, library, "nvmlDeviceGetHandleByPciBusId_v2") &&
      bind(nvml.card_with_uuid, library, "nvmlDeviceGetHandleByUUID") &&
      bind(nvml.uuid, library, "nvmlDeviceGetUUID") && bind(nvml.memory, library, "nvmlDeviceGetMemoryInfo")) {
    loaded_nvml = new Nvml(nvml);
  }
  clear_loader_error();
}

void initialise_nvml() {
  const ForkGuard guard;
  const Nvml* nvml = loaded_nvml;
  nvml_initialised = nvml != nullptr && nvml->initialise() == NVML_SUCCESS;
}

std::optional<CardUse> query_nvml(const DeviceIdentity& device) {
  if (!nvml_initialised) return std::nullopt;
  const ForkGuard guard;
  const Nvml& nvml = *loaded_nvml;
  nvmlDevice_t card = find_card(nvml, device);
  nvmlMemory_t memory{};
  if (card == nullptr || nvml.memory(card, &memory) != NVML_SUCCESS) return std::nullopt;
  CardUse use;
  use.free_bytes = memory.free;
  use.has_processes = list_processes(nvml.compute_processes, card, use);
  if (use.has_processes) list_processes(nvml.graphics_processes, card, use);
  return use;
}

}  // namespace whyoom::recorder
