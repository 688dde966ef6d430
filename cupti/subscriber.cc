#include "cupti/subscriber.h"

#include <cupti_callbacks.h>
#include <dlfcn.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <string>

#include "recorder/driver.h"
#include "recorder/loader.h"
#include "recorder/session.h"

namespace whyoom::cupti {
namespace {

using recorder::bind;

constexpr const char* kSonames[] = {"libcupti.so.13", "libcupti.so.12", "libcupti.so.11.8"};

struct Subscription {
  Listener listener;
  decltype(&cuptiUnsubscribe) unsubscribe = nullptr;
  CUpti_SubscriberHandle handle = nullptr;
};

constinit std::atomic<bool> tried{false};
constinit std::atomic<bool> yielded{false};
constinit std::timed_mutex mutex;
constinit Subscription* subscription = nullptr;
constinit thread_local bool subscribing = false;  // CUPTI may call its own exported functions meanwhile

// The job's own copy comes first: a second one would not share its slot.
void* load_library() {
  for (const char* soname : kSonames) {
    if (void* library = recorder::loaded_library(soname)) return library;
  }
  const char* home = getenv("CUDA_HOME");
  const std::string toolkit = home != nullptr ? home : "/usr/local/cuda";
  for (const std::string& directory : {std::string(), toolkit + "/lib64/", toolkit + "/extras/CUPTI/lib64/"}) {
    for (const char* soname : kSonames) {
      if (void* library = dlopen((directory + soname).c_str(), RTLD_LAZY | RTLD_LOCAL)) return library;
    }
  }
  return nullptr;
}

void note_code_load(const CUpti_ResourceData& resource) {
  const auto* module = static_cast<const CUpti_ModuleResourceData*>(resource.resourceDescriptor);
  recorder::guarded([&] {
    const std::optional<int> device = recorder::current_device();
    if (!device || module == nullptr) return;
    recorder::observe_eventually(wire::Note::code_load, [&](Fields& load) {
      load.add_int32(wire::CodeLoad::device, *device);
      load.add_uint64(wire::CodeLoad::image_bytes, module->cubinSize);
    });
  });
}

void CUPTIAPI on_callback(void* context, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  const Listener& listener = static_cast<const Subscription*>(context)->listener;
  if (domain == CUPTI_CB_DOMAIN_RESOURCE) {
    const auto& resource = *static_cast<const CUpti_ResourceData*>(data);
    if (id == CUPTI_CBID_RESOURCE_MODULE_LOADED) note_code_load(resource);
    if (id == CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING) listener.on_context_destroyed(resource.context);
    return;
  }
  const auto& call = *static_cast<const CUpti_CallbackData*>(data);
  if (call.callbackSite == CUPTI_API_ENTER) {
    *call.correlationData = 0;
    listener.on_entry(id, call.functionParams, *call.correlationData);
  } else {
    listener.on_exit(id, call.functionParams, *static_cast<const CUresult*>(call.functionReturnValue),
                     *call.correlationData);
  }
}

// Returns why it could not, or nothing.
std::string try_subscribe(Listener listener) {
  void* library = load_library();
  Subscription wanted{std::move(listener)};
  decltype(&cuptiSubscribe) subscribe = nullptr;
  decltype(&cuptiEnableCallback) enable = nullptr;
  const bool found = bind(subscribe, library, "cuptiSubscribe") && bind(enable, library, "cuptiEnableCallback") &&
                     bind(wanted.unsubscribe, library, "cuptiUnsubscribe");
  recorder::clear_loader_error();
  if (!found) return "libcupti was not found";

  const std::lock_guard lock(mutex);
  if (yielded) return "the job's own profiler has it";
  subscription = new Subscription(std::move(wanted));
  const CUptiResult result = subscribe(&subscription->handle, on_callback, subscription);
  if (result != CUPTI_SUCCESS) {
    subscription->handle = nullptr;
    return result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED
               ? "another tool has it"
               : "cuptiSubscribe returned " + std::to_string(result);
  }
  // An older CUPTI refuses the ids of calls that it does not have, which is fine.
  for (const uint32_t id : subscription->listener.callback_ids) {
    enable(1, subscription->handle, CUPTI_CB_DOMAIN_DRIVER_API, id);
  }
  for (const uint32_t id : {CUPTI_CBID_RESOURCE_MODULE_LOADED, CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING}) {
    enable(1, subscription->handle, CUPTI_CB_DOMAIN_RESOURCE, id);
  }
  return {};
}

}  // namespace

bool subscription_wanted() {
  if (tried) return false;
  const char* value = getenv("WHYOOM_CUPTI");
  return value != nullptr && *value != 0 && std::string_view(value) != "0";
}

void subscribe(Listener listener) {
  if (tried.exchange(true)) return;
  subscribing = true;
  const std::string problem = try_subscribe(std::move(listener));
  subscribing = false;
  if (!problem.empty()) recorder::warn("CUPTI was not used (" + problem + "): calls that pass no wrapper are missing.");
}

void yield_slot() {
  if (subscribing || yielded.exchange(true)) return;
  // Bounded, because the caller may hold the loader's lock.
  const std::unique_lock lock(mutex, std::chrono::seconds(2));
  if (!lock || subscription == nullptr || subscription->handle == nullptr) return;
  subscription->unsubscribe(subscription->handle);
  recorder::warn("The job's own profiler took over CUPTI: later calls that pass no wrapper are missing.");
}

}  // namespace whyoom::cupti
