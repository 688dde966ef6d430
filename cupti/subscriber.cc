#include "cupti/subscriber.h"

#include <cupti_callbacks.h>
#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <string>
#include <utility>

#include "recorder/devices/driver.h"
#include "recorder/session/fork_guard.h"
#include "recorder/session/loader.h"
#include "recorder/session/session.h"
#include "recorder/session/thread.h"

namespace whyoom::cupti {
namespace {

using recorder::bind;

struct Subscription {
  Listener listener;
  decltype(&cuptiUnsubscribe) unsubscribe = nullptr;
  CUptiResult (*device_of)(CUcontext, uint32_t*) = nullptr;  // cuptiGetDeviceId, which callbacks may call
  CUpti_SubscriberHandle handle = nullptr;
};

constinit std::atomic<bool> yielded{false};
constinit std::atomic<pid_t> owner{0};
constinit std::timed_mutex mutex;
constinit Subscription* subscription = nullptr;
// CUPTI may call its own exported functions meanwhile.
[[gnu::tls_model("initial-exec")]] constinit thread_local bool subscribing = false;

// Wheels, conda and toolkits all keep CUPTI near the runtime. The job may load that copy later, by its name.
void* load_beside_runtime() {
  for (const auto& [runtime, soname] :
       {std::pair("libcudart.so.13", kSonames[0]), std::pair("libcudart.so.12", kSonames[1]),
        std::pair("libcudart.so.11.0", kSonames[2])}) {
    link_map* map = nullptr;
    void* loaded = recorder::loaded_library(runtime);
    if (loaded == nullptr || dlinfo(loaded, RTLD_DI_LINKMAP, static_cast<void*>(&map)) != 0) continue;
    const std::filesystem::path folder = std::filesystem::path(map->l_name).parent_path();
    for (const char* place : {".", "../../cuda_cupti/lib", "../extras/CUPTI/lib64", "../../../extras/CUPTI/lib64"}) {
      if (void* library = dlopen((folder / place / soname).c_str(), RTLD_LAZY | RTLD_LOCAL)) return library;
    }
  }
  return nullptr;
}

const char* what_is_missing() {
  return recorder::baseline_number() == 0 ? "calls that pass no wrapper" : "driver calls outside the frameworks' pools";
}

void note_code_load(const CUpti_ResourceData& resource) {
  const auto* module = static_cast<const CUpti_ModuleResourceData*>(resource.resourceDescriptor);
  recorder::guarded([&] {
    const std::optional<int> device = recorder::current_device();
    if (!device || module == nullptr) return;
    recorder::observe(wire::Note::code_load, [&](Fields& load) {
      load.add_int32(wire::CodeLoad::device, *device);
      load.add_uint64(wire::CodeLoad::image_bytes, module->cubinSize);
    });
  });
}

void CUPTIAPI on_callback(void* own, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  const auto& [listener, unsubscribe, device_of, handle] = *static_cast<const Subscription*>(own);
  const auto& resource = *static_cast<const CUpti_ResourceData*>(data);
  const auto& call = *static_cast<const CUpti_CallbackData*>(data);
  recorder::CuptiCallback callback{domain == CUPTI_CB_DOMAIN_RESOURCE ? resource.context : call.context, {}};
  if (uint32_t device = 0; callback.context != nullptr && device_of(callback.context, &device) == CUPTI_SUCCESS) {
    callback.device = device;
  }
  const recorder::ScopedSlot<const recorder::CuptiCallback*> inside(recorder::thread_slots.callback, &callback);
  if (domain == CUPTI_CB_DOMAIN_RESOURCE) {
    if (id == CUPTI_CBID_RESOURCE_MODULE_LOADED) note_code_load(resource);
    if (id == CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING) listener.on_context_destroyed(resource.context);
    return;
  }
  if (call.callbackSite == CUPTI_API_ENTER) {
    listener.on_entry(id, call.functionParams, call.correlationId);
  } else {
    listener.on_exit(id, call.functionParams, *static_cast<const CUresult*>(call.functionReturnValue),
                     call.correlationId);
  }
}

// Returns why it could not, or nothing.
std::string try_subscribe(Listener listener) {
  void* library = load_library();
  Subscription wanted{std::move(listener)};
  decltype(&cuptiSubscribe) subscribe = nullptr;
  decltype(&cuptiEnableCallback) enable = nullptr;
  const bool found = bind(subscribe, library, "cuptiSubscribe") && bind(enable, library, "cuptiEnableCallback") &&
                     bind(wanted.unsubscribe, library, "cuptiUnsubscribe") &&
                     bind(wanted.device_of, library, "cuptiGetDeviceId");
  recorder::clear_loader_error();
  if (!found) return "libcupti was not found";

  owner = getpid();
  const std::lock_guard lock(mutex);
  if (yielded) return "the job's own profiler has it";
  // Never replaced: a callback from an earlier subscription may still be running.
  if (subscription == nullptr) subscription = new Subscription{std::move(wanted.listener), nullptr, wanted.device_of};
  subscription->unsubscribe = wanted.unsubscribe;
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

// Bounded, because the caller may hold the loader's lock.
bool give_slot_back() {
  const std::unique_lock lock(mutex, std::chrono::seconds(2));
  if (!lock || subscription == nullptr || subscription->handle == nullptr) return false;
  subscribing = true;
  subscription->unsubscribe(std::exchange(subscription->handle, nullptr));
  subscribing = false;
  return true;
}

}  // namespace

// The job's own copy comes first: a second one would not share its slot.
void* load_library() {
  const recorder::ForkGuard guard;
  for (const char* soname : kSonames) {
    if (void* library = recorder::loaded_library(soname)) return library;
  }
  if (void* library = load_beside_runtime()) return library;
  const char* home = getenv("CUDA_HOME");
  const std::string toolkit = home != nullptr ? home : "/usr/local/cuda";
  for (const std::string& directory : {std::string(), toolkit + "/lib64/", toolkit + "/extras/CUPTI/lib64/"}) {
    for (const char* soname : kSonames) {
      if (void* library = dlopen((directory + soname).c_str(), RTLD_LAZY | RTLD_LOCAL)) return library;
    }
  }
  return nullptr;
}

void warn_of_absence(const std::string& reason) {
  recorder::warn_in_this_trace("CUPTI was not used (" + reason + "): " + what_is_missing() + " are missing.");
}

void subscribe(Listener listener) {
  subscribing = true;
  const std::string problem = try_subscribe(std::move(listener));
  subscribing = false;
  if (!problem.empty()) warn_of_absence(problem);
}

void unsubscribe() { give_slot_back(); }

void yield_slot() {
  // A forked child's copy of the subscription is not its own.
  if (subscribing || yielded.exchange(true) || owner != getpid() || !give_slot_back()) return;
  recorder::warn_in_this_trace(std::string("The job's own profiler took over CUPTI: later ") + what_is_missing() +
                               " are missing.");
}

}  // namespace whyoom::cupti
