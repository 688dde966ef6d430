// A job with a CUPTI subscriber of its own. Each prints whether that saw the job's calls.
#include <cupti_callbacks.h>
#include <dlfcn.h>

#include <atomic>

#include "tests/programs/hazards/hazards.h"

namespace {

using Subscribe = decltype(&cuptiSubscribe);

std::atomic<int> calls_seen = 0;
Subscribe remembered = nullptr;  // as in TensorFlow's table of CUPTI's functions

void* cupti() { return dlopen("libcupti.so.13", RTLD_NOW); }

Subscribe look_up() { return reinterpret_cast<Subscribe>(find(cupti(), "cuptiSubscribe")); }
Subscribe linked() { return reinterpret_cast<Subscribe>(find(open_plugin("profiler"), "start_profiler")); }

void start(Subscribe subscribe) {
  CUpti_SubscriberHandle handle = nullptr;
  CHECK(subscribe(&handle, [](void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) { ++calls_seen; }, nullptr));
  CHECK(reinterpret_cast<decltype(&cuptiEnableDomain)>(find(cupti(), "cuptiEnableDomain"))(1, handle,
                                                                                           CUPTI_CB_DOMAIN_DRIVER_API));
}

int finish() {
  calls_seen = 0;
  keep_block();
  printf("%d\n", calls_seen != 0);
  return 0;
}

int profiles_first() {
  start(look_up());
  pause_for_test();
  return finish();
}

template <Subscribe (*obtain)(), bool beforehand>
int profiles_later() {
  if (beforehand) remembered = obtain();
  pause_for_test();
  start(beforehand ? remembered : obtain());
  return finish();
}

const Host kProfilerHosts[] = {{"profiler-first", profiles_first},
                               {"profiler-looked-up-later", profiles_later<look_up, false>},
                               {"profiler-looked-up-before", profiles_later<look_up, true>},
                               {"profiler-linked-later", profiles_later<linked, false>},
                               {"profiler-linked-before", profiles_later<linked, true>}};

}  // namespace
