// Initialisation, and what a device says about itself.
#include <pthread.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tests/sim/driver/driver.h"

namespace sim::driver {
namespace {

Machine* machine;
int cards[kMaxCards];
int device_count;
std::atomic<bool> initialized;
bool forked;

int FindCard(const std::string& name) {
  for (int card = 0; card < GetOptions().gpus; ++card) {
    if (name == std::to_string(card) || (name.size() > 4 && CardUuidText(card).starts_with(name))) return card;
  }
  return -1;
}

void ChooseVisibleCards() {
  const char* list = getenv("CUDA_VISIBLE_DEVICES");
  if (!list) {
    for (; device_count < GetOptions().gpus; ++device_count) cards[device_count] = device_count;
    return;
  }
  // The list ends at its first invalid entry.
  while (*list) {
    const size_t length = strcspn(list, ",");
    const int card = FindCard(std::string(list, length));
    if (card < 0 || DeviceOfCard(card) >= 0) return;
    cards[device_count++] = card;
    list += length + (list[length] == ',');
  }
}

CUresult Initialize() {
  machine = Machine::Open();
  if (machine) ChooseVisibleCards();
  if (device_count == 0) return CUDA_ERROR_NO_DEVICE;
  if (!machine->Join()) return CUDA_ERROR_DEVICE_UNAVAILABLE;
  // CUDA does not survive a fork.
  pthread_atfork(nullptr, nullptr, [] {
    initialized = false;
    forked = true;
  });
  initialized = true;
  return CUDA_SUCCESS;
}

constexpr std::pair<CUdevice_attribute, int> kAttributes[] = {
    {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 8},
    {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, kMultiprocessors},
    {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, kThreadsPerMultiprocessor},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR, 32},
    {CU_DEVICE_ATTRIBUTE_WARP_SIZE, 32},
    {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, 1024},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, 1024},
    {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, 64},
    {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, 0x7fffffff},
    {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, 65535},
    {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, 65535},
    {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, 65536},
    {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, 65536},
    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 49152},
    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 166912},
    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 167936},
    {CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY, 65536},
    {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 40 * kMiB},
    {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 1410000},
    {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 1215000},
    {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 5120},
    {CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT, kAlignment},
    {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
    {CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY, 1},
    {CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED, 1},
    {CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 1},
    {CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, 1},
    {CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS, 1},
    {CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, 1},
    {CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED, 1},
    {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 1},
    {CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR},
    {CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 1},
    {CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 1},
    {CU_DEVICE_ATTRIBUTE_DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED, 1},
};

}  // namespace

bool IsInitialized() { return initialized; }
bool IsDevice(int device) { return device >= 0 && device < device_count; }
int CardOf(int device) { return device == kHost ? kHost : cards[device]; }
Machine& TheMachine() { return *machine; }

int DeviceOfCard(int card) {
  const int device = std::find(cards, cards + device_count, card) - cards;
  return device < device_count ? device : kHost - 1;
}

int DeviceAt(CUmemLocation at) {
  if (at.type == CU_MEM_LOCATION_TYPE_HOST || at.type == CU_MEM_LOCATION_TYPE_HOST_NUMA) return kHost;
  constexpr int kLocalityDomain = 6;  // Its id holds the device and the domain, a byte each.
  if (at.type == kLocalityDomain && DriverCudaVersion() >= 13050)
    return IsDevice(at.id & 0xff) ? at.id & 0xff : kHost - 1;
  return at.type == CU_MEM_LOCATION_TYPE_DEVICE && IsDevice(at.id) ? at.id : kHost - 1;
}

namespace api {

CUresult Init(unsigned flags) {
  if (flags) return CUDA_ERROR_INVALID_VALUE;
  static const CUresult result = Initialize();
  return forked ? CUDA_ERROR_NOT_INITIALIZED : result;
}

CUresult DeviceGetCount(int* count) { return Answer(count, device_count); }

CUresult DeviceGet(CUdevice* device, int ordinal) {
  return IsDevice(ordinal) ? Answer(device, ordinal) : CUDA_ERROR_INVALID_DEVICE;
}

CUresult DeviceTotalMem(size_t* bytes, CUdevice device) {
  return IsDevice(device) ? Answer(bytes, GetOptions().memory) : CUDA_ERROR_INVALID_DEVICE;
}

CUresult DeviceGetName(char* name, int length, CUdevice device) {
  if (!IsDevice(device)) return CUDA_ERROR_INVALID_DEVICE;
  snprintf(name, length, "%s", kCardName);
  return CUDA_SUCCESS;
}

CUresult DeviceGetUuid(CUuuid* uuid, CUdevice device) {
  if (!IsDevice(device)) return CUDA_ERROR_INVALID_DEVICE;
  memcpy(uuid->bytes, CardUuid(CardOf(device)).data(), sizeof uuid->bytes);
  return CUDA_SUCCESS;
}

CUresult DeviceGetPCIBusId(char* text, int length, CUdevice device) {
  if (!IsDevice(device)) return CUDA_ERROR_INVALID_DEVICE;
  snprintf(text, length, "0000:%02X:00.0", CardPciBus(CardOf(device)));
  return CUDA_SUCCESS;
}

CUresult DeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  if (!IsDevice(device)) return CUDA_ERROR_INVALID_DEVICE;
  if (attribute == CU_DEVICE_ATTRIBUTE_INTEGRATED) return Answer(value, GetOptions().integrated);
  if (attribute == CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS) return Answer(value, !GetOptions().integrated);
  if (attribute == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID) return Answer(value, CardPciBus(CardOf(device)));
  for (const auto& [known, known_value] : kAttributes) {
    if (known == attribute) return Answer(value, known_value);
  }
  return Answer(value, 0);
}

CUresult DeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  return IsDevice(device) && IsDevice(peer) ? Answer(can, device != peer) : CUDA_ERROR_INVALID_DEVICE;
}

}  // namespace api
}  // namespace sim::driver
