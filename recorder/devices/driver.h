// The driver's queries. None of them creates a context, takes memory or spoils a graph capture, and none is made
// inside a CUPTI callback. Each gives nothing if the driver lacks it, refuses it or does not answer.
#pragma once

#include <cuda.h>

#include <optional>
#include <string>
#include <vector>

namespace whyoom::recorder {

void load_driver();

std::optional<int> current_device();
CUcontext current_context();

struct DeviceIdentity {
  std::string uuid;  // as nvidia-smi prints it
  std::string pci_bus_id;
  std::string name;
  uint64_t total_bytes = 0;
  bool integrated = false;
};
std::optional<DeviceIdentity> identify_device(int device);

std::optional<bool> has_primary_context(int device);
// Those whose primary context is active. Nothing while CUDA is not initialised.
std::optional<std::vector<int>> devices_with_context();

// What this process may still take of the current device. A quota makes that less than the card has free.
std::optional<uint64_t> free_memory();
std::optional<uint64_t> pool_reserved_bytes(CUmemoryPool pool);
std::optional<uint64_t> graph_reserved_bytes(int device);

std::optional<uint64_t> size_of_block(uint64_t address);
std::optional<int> device_holding(uint64_t address);
bool is_managed(uint64_t address);

struct StreamAllocation {
  bool captured = false;  // it is a node of a graph, and no memory yet
  CUmemoryPool pool = nullptr;
  std::optional<int> device;  // may be kHost
};
// `device` is left out unless it is wanted, or there is no pool to know it by.
StreamAllocation describe_stream_allocation(uint64_t address, CUstream stream, bool device_wanted);

// Empty if it has none.
std::string_view error_name(uint32_t error);

// While any thread captures a graph, some driver calls would spoil that capture unless this thread opts out.
class RelaxedCapture {
 public:
  RelaxedCapture();
  ~RelaxedCapture();
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  bool exchanged_;
};

}  // namespace whyoom::recorder
