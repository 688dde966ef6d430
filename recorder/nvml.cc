#include "recorder/nvml.h"

#include <dlfcn.h>
#include <nvml.h>

#include <atomic>

#include "recorder/loader.h"

namespace whyoom::recorder {
namespace {

struct Nvml {
  decltype(&nvmlInit_v2) initialise;
  decltype(&nvmlDeviceGetHandleByUUID) find_card;
  decltype(&nvmlDeviceGetMemoryInfo) memory;
  decltype(&nvmlDeviceGetComputeRunningProcesses_v3) processes;
};

constinit std::atomic<const Nvml*> loaded{nullptr};
constinit std::atomic<bool> initialised{false};

void list_processes(const Nvml& nvml, nvmlDevice_t card, CardUse& use) {
  constexpr unsigned kMostProcesses = 512;
  unsigned count = kMostProcesses;
  // Twice the room: some drivers write a longer record than their header declares.
  std::vector<nvmlProcessInfo_t> processes(2 * kMostProcesses);
  if (nvml.processes == nullptr || nvml.processes(card, &count, processes.data()) != NVML_SUCCESS) return;
  use.has_processes = true;
  processes.resize(count);
  for (const nvmlProcessInfo_t& process : processes) {
    use.pids.push_back(process.pid);
    const bool known = process.usedGpuMemory != static_cast<unsigned long long>(NVML_VALUE_NOT_AVAILABLE);
    use.process_bytes.push_back(known ? process.usedGpuMemory : 0);
  }
}

}  // namespace

void load_nvml() {
  void* library = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL);
  Nvml nvml{};
  bind(nvml.processes, library, "nvmlDeviceGetComputeRunningProcesses_v3");
  if (bind(nvml.initialise, library, "nvmlInit_v2") && bind(nvml.find_card, library, "nvmlDeviceGetHandleByUUID") &&
      bind(nvml.memory, library, "nvmlDeviceGetMemoryInfo")) {
    loaded = new Nvml(nvml);
  }
  clear_loader_error();
}

void initialise_nvml() {
  const Nvml* nvml = loaded;
  initialised = nvml != nullptr && nvml->initialise() == NVML_SUCCESS;
}

std::optional<CardUse> query_nvml(const std::string& uuid) {
  if (!initialised) return std::nullopt;
  const Nvml& nvml = *loaded;
  nvmlDevice_t card = nullptr;
  nvmlMemory_t memory{};
  const bool found = nvml.find_card(uuid.c_str(), &card) == NVML_SUCCESS ||
                     nvml.find_card(("MIG" + uuid.substr(3)).c_str(), &card) == NVML_SUCCESS;
  if (!found || nvml.memory(card, &memory) != NVML_SUCCESS) return std::nullopt;
  CardUse use;
  use.free_bytes = memory.free;
  list_processes(nvml, card, use);
  return use;
}

}  // namespace whyoom::recorder
