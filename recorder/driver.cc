#include "recorder/driver.h"

#include <atomic>

#include "recorder/loader.h"

namespace whyoom::recorder {
namespace {

constinit const Driver kAbsent{};
constinit std::atomic<const Driver*> loaded{&kAbsent};

}  // namespace

void load_driver() {
  void* library = loaded_library("libcuda.so.1");
  auto* found = new Driver;
  bind(found->current_context.function, library, "cuCtxGetCurrent");
  bind(found->current_device.function, library, "cuCtxGetDevice");
  bind(found->device_attribute.function, library, "cuDeviceGetAttribute");
  bind(found->graph_attribute.function, library, "cuDeviceGetGraphMemAttribute");
  bind(found->device_name.function, library, "cuDeviceGetName");
  bind(found->device_uuid.function, library, "cuDeviceGetUuid_v2");
  bind(found->primary_context_state.function, library, "cuDevicePrimaryCtxGetState");
  bind(found->device_total.function, library, "cuDeviceTotalMem_v2");
  bind(found->error_name.function, library, "cuGetErrorName");
  bind(found->address_range.function, library, "cuMemGetAddressRange_v2");
  bind(found->memory_info.function, library, "cuMemGetInfo_v2");
  bind(found->pool_attribute.function, library, "cuMemPoolGetAttribute");
  bind(found->pointer_attribute.function, library, "cuPointerGetAttribute");
  bind(found->is_capturing.function, library, "cuStreamIsCapturing");
  bind(found->exchange_capture_mode.function, library, "cuThreadExchangeStreamCaptureMode");
  clear_loader_error();
  loaded = found;
}

const Driver& driver() { return *loaded.load(std::memory_order_acquire); }

std::optional<int> current_device() {
  CUdevice device = 0;
  return driver().current_device(&device) ? std::optional(device) : std::nullopt;
}

CUcontext current_context() {
  CUcontext context = nullptr;
  return driver().current_context(&context) ? context : nullptr;
}

std::optional<std::vector<int>> devices_with_context() {
  std::vector<int> devices;
  unsigned flags = 0;
  int device = 0;
  for (int active = 0; driver().primary_context_state(device, &flags, &active); ++device) {
    if (active != 0) devices.push_back(device);
  }
  return device != 0 ? std::optional(devices) : std::nullopt;
}

}  // namespace whyoom::recorder
