// CUPTI's callback API, with its single subscriber.
#include <dlfcn.h>

#include <algorithm>
#include <mutex>

#include <string_view>
#include "tests/sim/cupti/cupti.h"

struct CUpti_Subscriber_st {
  std::atomic<CUpti_CallbackFunc> callback;  // Null while the slot is free.
  std::atomic<void*> data;
  char name[CUPTI_SUBSCRIBER_NAME_MAX_LEN];
};

namespace sim::cupti {
namespace {

constexpr uint32_t kMaxCallbackId = 1024;
std::mutex mutex;  // Orders changes of subscriber. Callbacks run without it.
CUpti_Subscriber_st subscriber;
std::atomic<bool> enabled[CUPTI_CB_DOMAIN_SIZE][kMaxCallbackId];
std::atomic<uint32_t> last_correlation;
TracerSlot* driver_slot;

thread_local bool in_callback;

// With --locked-callbacks, as if the driver held a lock that every call needs.
std::unique_lock<std::mutex> LockCallbacks() {
  static const bool wanted = getenv("SIM_LOCKED_CALLBACKS") == std::string_view("1");
  static std::mutex lock;
  return wanted ? std::unique_lock(lock) : std::unique_lock<std::mutex>();
}

void Deliver(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  if (!enabled[domain][id] || in_callback) return;
  const CUpti_CallbackFunc callback = subscriber.callback;
  if (!callback) return;
  const auto lock = LockCallbacks();
  in_callback = true;
  callback(subscriber.data, domain, id, data);
  in_callback = false;
}

void DeliverCall(CUpti_ApiCallbackSite site, TracedCall& call, CUcontext context) {
  if (call.id == CUPTI_DRIVER_TRACE_CBID_INVALID) return;
  CUpti_CallbackData data = {};
  data.callbackSite = site;
  data.functionName = call.name;
  data.functionParams = call.parameters;
  data.functionReturnValue = &call.result;
  data.context = context;
  data.correlationData = &call.subscriber_data;
  data.correlationId = call.correlation;
  Deliver(CUPTI_CB_DOMAIN_DRIVER_API, call.id, &data);
}

class CallbackTracer final : public Tracer {
  bool AdmitCall() override {
    if (in_callback) return false;
    const auto lock = LockCallbacks();
    return true;
  }

  void Enter(TracedCall& call, CUcontext context) override {
    call.correlation = ++last_correlation;
    DeliverCall(CUPTI_API_ENTER, call, context);
  }

  void Exit(TracedCall& call, CUcontext context) override { DeliverCall(CUPTI_API_EXIT, call, context); }

  void Resource(ResourceEvent event, CUcontext context, uint32_t module) override {
    constexpr CUpti_CallbackId kIds[] = {CUPTI_CBID_RESOURCE_CONTEXT_CREATED,
                                         CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING,
                                         CUPTI_CBID_RESOURCE_MODULE_LOADED, CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING};
    CUpti_ModuleResourceData module_data = {module, 0, ""};
    const CUpti_ResourceData data = {context, {}, module ? &module_data : nullptr};
    Deliver(CUPTI_CB_DOMAIN_RESOURCE, kIds[static_cast<int>(event)], &data);
  }

  void Kernel(const TracedCall& launch, const char* name, int device, uint32_t stream) override {
    RecordKernel(launch, name, device, stream);
  }
} tracer;

CUptiResult Attach() {
  if (!driver_slot) {
    void* driver = dlopen("libcuda.so.1", RTLD_NOW);
    driver_slot = driver ? static_cast<TracerSlot*>(dlsym(driver, kTracerSlotSymbol)) : nullptr;
    if (!driver_slot) return CUPTI_ERROR_NOT_INITIALIZED;
  }
  Tracer* holder = nullptr;
  const bool is_ours = driver_slot->compare_exchange_strong(holder, &tracer) || holder == &tracer;
  return is_ours ? CUPTI_SUCCESS : CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
}

void Vacate() {
  for (auto& domain : enabled) std::ranges::for_each(domain, [](auto& flag) { flag = false; });
  subscriber.callback = nullptr;
  // Another copy of CUPTI may now attach.
  Tracer* holder = &tracer;
  if (driver_slot && !AreActivitiesOn()) driver_slot->compare_exchange_strong(holder, nullptr);
}

bool IsSubscribed(CUpti_SubscriberHandle handle) { return handle == &subscriber && subscriber.callback; }

const void* LibraryOf(const void* code) {
  Dl_info information = {};
  dladdr(code, &information);
  return information.dli_fbase;
}

}  // namespace

CUptiResult AttachToDriver() {
  const std::lock_guard lock(mutex);
  return Attach();
}

bool IsSlotHeldByAnother() {
  const CUpti_CallbackFunc callback = subscriber.callback;
  return callback && LibraryOf(reinterpret_cast<void*>(callback)) != LibraryOf(Call::Caller());
}

namespace api {

CUptiResult Subscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void* data,
                      CUpti_SubscriberParams* parameters) {
  if (!handle || !callback) return CUPTI_ERROR_INVALID_PARAMETER;
  const std::lock_guard lock(mutex);
  if (subscriber.callback) {
    if (parameters && parameters->oldSubscriberName) {
      snprintf(parameters->oldSubscriberName, parameters->oldSubscriberSize, "%s", subscriber.name);
    }
    return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  }
  if (const CUptiResult error = Attach()) return error;
  snprintf(subscriber.name, sizeof subscriber.name, "%s",
           parameters && parameters->subscriberName ? parameters->subscriberName : "CUPTI");
  subscriber.data = data;
  subscriber.callback = callback;
  *handle = &subscriber;
  return CUPTI_SUCCESS;
}

CUptiResult Subscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void* data) {
  return Subscribe(handle, callback, data, nullptr);
}

CUptiResult Unsubscribe(CUpti_SubscriberHandle handle) {
  const std::lock_guard lock(mutex);
  if (!IsSubscribed(handle)) return CUPTI_ERROR_INVALID_PARAMETER;
  Vacate();
  return CUPTI_SUCCESS;
}

CUptiResult Finalize() {
  StopActivities();
  const std::lock_guard lock(mutex);
  Vacate();
  return CUPTI_SUCCESS;
}

CUptiResult EnableCallback(uint32_t enable, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain,
                           CUpti_CallbackId id) {
  if (!IsSubscribed(handle) || domain >= CUPTI_CB_DOMAIN_SIZE || id >= kMaxCallbackId) {
    return CUPTI_ERROR_INVALID_PARAMETER;
  }
  enabled[domain][id] = enable;
  return CUPTI_SUCCESS;
}

CUptiResult EnableDomain(uint32_t enable, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain) {
  for (CUpti_CallbackId id = 0; id < kMaxCallbackId; ++id) {
    if (const CUptiResult error = EnableCallback(enable, handle, domain, id)) return error;
  }
  return CUPTI_SUCCESS;
}

CUptiResult EnableAllDomains(uint32_t enable, CUpti_SubscriberHandle handle) {
  if (const CUptiResult error = EnableDomain(enable, handle, CUPTI_CB_DOMAIN_DRIVER_API)) return error;
  return EnableDomain(enable, handle, CUPTI_CB_DOMAIN_RESOURCE);
}

CUptiResult GetDeviceId(CUcontext context, uint32_t* device) {
  if (!context || !device) return CUPTI_ERROR_INVALID_PARAMETER;
  *device = DeviceOfContext(context);
  return CUPTI_SUCCESS;
}

CUptiResult GetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char** name) {
  if (!name) return CUPTI_ERROR_INVALID_PARAMETER;
  *name = domain == CUPTI_CB_DOMAIN_DRIVER_API    ? DriverCallName(id)
          : domain == CUPTI_CB_DOMAIN_RUNTIME_API ? RuntimeCallName(id)
                                                  : nullptr;
  return *name ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult GetResultString(CUptiResult result, const char** text) {
  if (!text) return CUPTI_ERROR_INVALID_PARAMETER;
  *text = ErrorName(result);
  return *text ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

}  // namespace api
}  // namespace sim::cupti
