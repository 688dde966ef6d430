// The driver's queries. None of them creates a context or takes memory.
#pragma once

#include <cuda.h>

#include <optional>
#include <vector>

namespace whyoom::recorder {

// Calling one tells whether it succeeded; one that the driver lacks never does.
template <class Function>
class Query;
template <class... Arguments>
class Query<CUresult(Arguments...)> {
 public:
  CUresult (*function)(Arguments...) = nullptr;
  bool operator()(Arguments... arguments) const {
    return function != nullptr && function(arguments...) == CUDA_SUCCESS;
  }
};

struct Driver {
  Query<decltype(cuCtxGetCurrent)> current_context;
  Query<decltype(cuCtxGetDevice)> current_device;
  Query<decltype(cuDeviceGetAttribute)> device_attribute;
  Query<decltype(cuDeviceGetGraphMemAttribute)> graph_attribute;
  Query<decltype(cuDeviceGetName)> device_name;
  Query<decltype(cuDeviceGetUuid)> device_uuid;
  Query<decltype(cuDevicePrimaryCtxGetState)> primary_context_state;
  Query<decltype(cuDeviceTotalMem)> device_total;
  Query<decltype(cuGetErrorName)> error_name;
  Query<decltype(cuMemGetAddressRange)> address_range;
  Query<decltype(cuMemGetInfo)> memory_info;
  Query<decltype(cuMemPoolGetAttribute)> pool_attribute;
  Query<decltype(cuPointerGetAttribute)> pointer_attribute;
  Query<decltype(cuStreamIsCapturing)> is_capturing;
  Query<decltype(cuThreadExchangeStreamCaptureMode)> exchange_capture_mode;
};

void load_driver();
const Driver& driver();

std::optional<int> current_device();
CUcontext current_context();
// Those whose primary context is active. Nothing while CUDA is not initialised.
std::optional<std::vector<int>> devices_with_context();

}  // namespace whyoom::recorder
