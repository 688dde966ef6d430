// The one thing in which libcupti.so.12 and libcupti.so.13 differ.
#include "tests/sim/cupti/cupti.h"

namespace sim::cupti::api {

CUptiResult GetVersion(uint32_t* version) {
  constexpr uint32_t kVersionOfCuda12_9 = 28;
  if (!version) return CUPTI_ERROR_INVALID_PARAMETER;
  *version = SIM_CUDA_MAJOR == 12 ? kVersionOfCuda12_9 : CUPTI_API_VERSION;
  return CUPTI_SUCCESS;
}

}  // namespace sim::cupti::api
