// What `whyoom attach` calls, on a new thread, once it has loaded this library into a running job.
#include <cstring>
#include <utility>

#include "cupti/subscriber.h"
#include "interpose/cuda/ways_in.h"
#include "interpose/export.h"
#include "interpose/loader/late_hooks.h"
#include "interpose/loader/loader_hooks.h"
#include "interpose/loader/profiler_hooks.h"
#include "recorder/devices/devices.h"
#include "recorder/devices/driver.h"
#include "recorder/session/loader.h"
#include "recorder/session/session.h"
#include "recorder/session/traces.h"

namespace whyoom::interpose {
namespace {

constinit bool following_driver = false;

void follow_driver() {
  if (following_driver) {
    if (!intercept_profilers()) cupti::yield_slot();
    return;
  }
  // CUPTI would initialise CUDA, and then the job's forked children could not.
  const std::optional<std::vector<int>> devices = recorder::devices_with_context();
  if (!devices) return;
  following_driver = true;
  for (const int device : *devices) recorder::describe_device(device);
  cupti::load_library();
  intercept_profilers() ? listen_to_cupti() : cupti::warn_of_absence("it could not be handed to a profiler later");
}

void follow() {
  follow_driver();
  LateHook::follow_all();
}

void leave() {
  if (std::exchange(following_driver, false)) cupti::unsubscribe();
}

}  // namespace

// Returns what went wrong, or null.
WHYOOM_EXPORT(const char*, enter_running_job, (), "whyoom_attach");
const char* enter_running_job() try {
  recorder::check_is_not_forked();
  if (recorder::is_preloaded()) return "it has whyoom preloaded";
  static const bool sees_unloading = intercept_unloading();
  if (!sees_unloading) return "its C library could not be hooked";
  recorder::start_detached_session({follow, leave});
  return nullptr;
} catch (const std::exception& error) {
  return strdup(error.what());
}

}  // namespace whyoom::interpose
