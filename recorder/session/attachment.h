// Serves `whyoom attach` and `whyoom detach` on a thread of its own.
#pragma once

#include "recorder/session/control_page.h"

namespace whyoom::recorder {

// What a library that was loaded late has to do besides. A dormant one has followed everything from the start.
struct LateWork {
  void (*follow)() = nullptr;  // inside guarded(), at each attach and then a few times a second
  void (*leave)() = nullptr;
};

void start_serving_requests(JobControl& control, LateWork work);

// Waits for a request that is being served. None is served afterwards, since the frameworks are being torn down.
void stop_serving_requests();

}  // namespace whyoom::recorder
