// What the stand-in CUPTI's files share. They define calls in namespace api; see generate.py.
#pragma once

#include <cupti.h>
#include <cupti_events.h>
#include <cupti_metrics.h>

#include <cstdio>

#include "tests/sim/tracer.h"

namespace sim::cupti {

// What every exported function goes through.
class Call {
 public:
  Call(const char* name, const void* caller) : name_(name) { caller_ = caller; }

  template <class... Arguments>
  CUptiResult Run(CUptiResult (*function)(Arguments...), Arguments... arguments) {
    if (function) return function(arguments...);
    fprintf(stderr, "sim: %s is not simulated\n", name_);
    return CUPTI_ERROR_NOT_SUPPORTED;
  }

  // An address in the code that made this thread's latest call.
  static const void* Caller() { return caller_; }

 private:
  static inline thread_local const void* caller_;
  const char* name_;
};

// Generated. Each is null for an unknown value.
const char* ErrorName(CUptiResult error);
const char* DriverCallName(uint32_t id);
const char* RuntimeCallName(uint32_t id);

// callbacks.cc
CUptiResult AttachToDriver();
bool IsSlotHeldByAnother();

// activity.cc
void RecordKernel(const TracedCall& launch, const char* name, int device, uint32_t stream);
bool AreActivitiesOn();
void StopActivities();

}  // namespace sim::cupti
