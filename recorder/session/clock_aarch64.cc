#include "recorder/session/clock.h"

namespace whyoom::recorder {

uint64_t clock_us() { return clock_ns() / 1000; }

}  // namespace whyoom::recorder
