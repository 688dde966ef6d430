// The calls with which the job's own profiler starts. whyoom leaves CUPTI before any of them goes through.
#include "interpose/profiler_hooks.h"

#include <cupti_result.h>

#include "cupti/subscriber.h"
#include "interpose/export.h"
#include "recorder/loader.h"

#define WHYOOM_PROFILER_CALLS(X)       \
  X(cuptiSubscribe)                    \
  X(cuptiSubscribe_v2)                 \
  X(cuptiActivityRegisterCallbacks)    \
  X(cuptiActivityRegisterCallbacks_v2) \
  X(cuptiActivityEnable)               \
  X(cuptiFinalize)

namespace whyoom::interpose {
namespace {

CUptiResult yield_and_call(const char* name, const void* caller, Word a, Word b, Word c, Word d) {
  cupti::yield_slot();
  const auto real = reinterpret_cast<CUptiResult (*)(Word, Word, Word, Word)>(recorder::find_definition(name, caller));
  return real != nullptr ? real(a, b, c, d) : CUPTI_ERROR_NOT_INITIALIZED;
}

}  // namespace

bool needs_profiler_slot(std::string_view name) {
#define WHYOOM_OR_MATCHES(call) || name == #call
  return false WHYOOM_PROFILER_CALLS(WHYOOM_OR_MATCHES);
}

#define WHYOOM_DEFINE_HOOK(call)                                            \
  WHYOOM_EXPORT(CUptiResult, hook_##call, (Word, Word, Word, Word), #call); \
  CUptiResult hook_##call(Word a, Word b, Word c, Word d) {                 \
    return yield_and_call(#call, __builtin_return_address(0), a, b, c, d);  \
  }
WHYOOM_PROFILER_CALLS(WHYOOM_DEFINE_HOOK)

}  // namespace whyoom::interpose
