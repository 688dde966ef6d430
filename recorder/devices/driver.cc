#include "recorder/devices/driver.h"

#include <atomic>
#include <memory>

#include "recorder/devices/query_thread.h"
#include "recorder/session/loader.h"
#include "recorder/session/thread.h"

namespace whyoom::recorder {
namespace {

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
  Query<decltype(cuCtxSetCurrent)> set_context;
  Query<decltype(cuDeviceGetAttribute)> device_attribute;
  Query<decltype(cuDeviceGetGraphMemAttribute)> graph_attribute;
  Query<decltype(cuDeviceGetName)> device_name;
  Query<decltype(cuDeviceGetPCIBusId)> device_bus_id;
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

constinit const Driver kNoDriver{};
constinit std::atomic<const Driver*> loaded_driver{&kNoDriver};

const Driver& driver() { return *loaded_driver.load(std::memory_order_acquire); }

// `question` must capture by value: the query thread may get to it after the caller has given up.
template <class Question>
auto ask(const Question& question) {
  using Answer = decltype(question());
  const auto relaxed_question = [question] {
    const RelaxedCapture relaxed;
    return question();
  };
  if (thread_slots.callback == nullptr) return relaxed_question();
  const auto answer = std::make_shared<Answer>();
  const bool answered = run_on_query_thread([relaxed_question, answer, context = current_context()] {
    driver().set_context(context);
    *answer = relaxed_question();
    driver().set_context(nullptr);
  });
  return answered ? *answer : Answer{};
}

// For a query that has one output.
template <class Value, class Fill>
std::optional<Value> ask_for(const Fill& fill) {
  return ask([fill] {
    Value value{};
    return fill(&value) ? std::optional(value) : std::nullopt;
  });
}

std::string format_uuid(const CUuuid& uuid) {
  std::string text = "GPU";
  for (int index = 0; index < 16; ++index) {
    if (index == 0 || index == 4 || index == 6 || index == 8 || index == 10) text += '-';
    const auto byte = static_cast<uint8_t>(uuid.bytes[index]);
    text += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  }
  return text;
}

}  // namespace

void load_driver() {
  void* library = loaded_library("libcuda.so.1");
  auto* found = new Driver;
  bind(found->current_context.function, library, "cuCtxGetCurrent");
  bind(found->current_device.function, library, "cuCtxGetDevice");
  bind(found->set_context.function, library, "cuCtxSetCurrent");
  bind(found->device_attribute.function, library, "cuDeviceGetAttribute");
  bind(found->graph_attribute.function, library, "cuDeviceGetGraphMemAttribute");
  bind(found->device_name.function, library, "cuDeviceGetName");
  bind(found->device_bus_id.function, library, "cuDeviceGetPCIBusId");
  bind(found->device_uuid.function, library, "cuDeviceGetUuid_v2");
  bind(found->primary_context_state.function, library, "cuDevicePrimaryCtxGetState");
  bind(found->device_total.function, library, "cuDeviceTotalMem_v2");
  bind(found->error_name.function, library, "cuGetErrorName");
  bind(found->address_range.function, library, "cuMemGetAddressRange_v2");
  bind(found->pool_attribute.function, library, "cuMemPoolGetAttribute");
  bind(found->pointer_attribute.function, library, "cuPointerGetAttribute");
  bind(found->is_capturing.function, library, "cuStreamIsCapturing");
  bind(found->exchange_capture_mode.function, library, "cuThreadExchangeStreamCaptureMode");
  // A shim that enforces a quota, such as HAMi's, answers this one with what is left of it.
  if (library != nullptr) {
    found->memory_info.function = reinterpret_cast<decltype(&cuMemGetInfo)>(find_definition("cuMemGetInfo_v2"));
  }
  clear_loader_error();
  loaded_driver = found;
}

RelaxedCapture::RelaxedCapture() : exchanged_(driver().exchange_capture_mode(&mode_)) {}

RelaxedCapture::~RelaxedCapture() {
  if (exchanged_) driver().exchange_capture_mode(&mode_);
}

std::optional<int> current_device() {
  if (thread_slots.callback != nullptr) return thread_slots.callback->device;
  CUdevice device = 0;
  return driver().current_device(&device) ? std::optional(device) : std::nullopt;
}

CUcontext current_context() {
  if (thread_slots.callback != nullptr) return thread_slots.callback->context;
  CUcontext context = nullptr;
  return driver().current_context(&context) ? context : nullptr;
}

std::optional<DeviceIdentity> identify_device(int device) {
  return ask_for<DeviceIdentity>([device](DeviceIdentity* identity) {
    CUuuid uuid{};
    char name[256] = {};
    char bus_id[32] = {};
    int integrated = 0;
    size_t total = 0;
    driver().device_uuid(&uuid, device);
    driver().device_name(name, sizeof name - 1, device);
    driver().device_bus_id(bus_id, sizeof bus_id - 1, device);
    driver().device_total(&total, device);
    driver().device_attribute(&integrated, CU_DEVICE_ATTRIBUTE_INTEGRATED, device);
    *identity = {format_uuid(uuid), bus_id, name, total, integrated != 0};
    return true;
  });
}

std::optional<bool> has_primary_context(int device) {
  const std::optional<int> active = ask_for<int>([device](int* out) {
    unsigned flags = 0;
    return driver().primary_context_state(device, &flags, out);
  });
  return active ? std::optional(*active != 0) : std::nullopt;
}

std::optional<std::vector<int>> devices_with_context() {
  std::vector<int> devices;
  int device = 0;
  for (; const std::optional<bool> active = has_primary_context(device); ++device) {
    if (*active) devices.push_back(device);
  }
  return device != 0 ? std::optional(devices) : std::nullopt;
}

std::optional<uint64_t> free_memory() {
  return ask_for<size_t>([](size_t* free) {
    size_t total = 0;
    return driver().memory_info(free, &total);
  });
}

std::optional<uint64_t> pool_reserved_bytes(CUmemoryPool pool) {
  return ask_for<uint64_t>(
      [pool](uint64_t* bytes) { return driver().pool_attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, bytes); });
}

std::optional<uint64_t> graph_reserved_bytes(int device) {
  return ask_for<uint64_t>([device](uint64_t* bytes) {
    return driver().graph_attribute(device, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, bytes);
  });
}

std::optional<uint64_t> size_of_block(uint64_t address) {
  return ask_for<size_t>([address](size_t* bytes) {
    CUdeviceptr base = 0;
    return driver().address_range(&base, bytes, address);
  });
}

std::optional<int> device_holding(uint64_t address) {
  return ask_for<int>([address](int* device) {
    return driver().pointer_attribute(device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address);
  });
}

bool is_managed(uint64_t address) {
  const auto fill = [address](unsigned* managed) {
    return driver().pointer_attribute(managed, CU_POINTER_ATTRIBUTE_IS_MANAGED, address);
  };
  return ask_for<unsigned>(fill).value_or(0) != 0;
}

StreamAllocation describe_stream_allocation(uint64_t address, CUstream stream, bool device_wanted) {
  return ask([=] {
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    if (stream != nullptr && stream != CU_STREAM_LEGACY) driver().is_capturing(stream, &capture);
    StreamAllocation found{.captured = capture != CU_STREAM_CAPTURE_STATUS_NONE};
    if (found.captured) return found;
    driver().pointer_attribute(static_cast<void*>(&found.pool), CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, address);
    if (!device_wanted && found.pool != nullptr) return found;
    unsigned type = CU_MEMORYTYPE_DEVICE;
    driver().pointer_attribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address);
    found.device = type == CU_MEMORYTYPE_HOST ? kHost : device_holding(address);
    return found;
  });
}

std::string_view error_name(uint32_t error) {
  const auto fill = [error](const char** name) { return driver().error_name(static_cast<CUresult>(error), name); };
  return ask_for<const char*>(fill).value_or("");
}

}  // namespace whyoom::recorder
