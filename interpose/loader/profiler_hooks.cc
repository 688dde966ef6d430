// The calls with which the job's own profiler starts. whyoom leaves CUPTI before any of them goes through.
#include "interpose/loader/profiler_hooks.h"

#include <cupti_result.h>

#include <algorithm>
#include <array>
#include <utility>

#include "cupti/subscriber.h"
#include "interpose/export.h"
#include "interpose/loader/redirect.h"
#include "recorder/session/loader.h"

#define WHYOOM_PROFILER_CALLS(X)       \
  X(cuptiSubscribe)                    \
  X(cuptiSubscribe_v2)                 \
  X(cuptiActivityRegisterCallbacks)    \
  X(cuptiActivityRegisterCallbacks_v2) \
  X(cuptiActivityEnable)               \
  X(cuptiActivityDisable)              \
  X(cuptiActivityFlushAll)             \
  X(cuptiFinalize)

namespace whyoom::interpose {
namespace {

using Function = CUptiResult(Word, Word, Word, Word);

#define WHYOOM_NAME(call) #call,
constexpr const char* kCalls[] = {WHYOOM_PROFILER_CALLS(WHYOOM_NAME)};
constexpr size_t kCallCount = std::size(kCalls);
constexpr size_t kCopies = std::size(cupti::kSonames);

// For each call of each copy of CUPTI, once it is redirected.
constinit std::array<std::atomic<Function*>, kCopies * kCallCount> redirected{};

template <size_t index>
CUptiResult late_hook(Word a, Word b, Word c, Word d) {
  cupti::yield_slot();
  return redirected[index].load()(a, b, c, d);
}

constexpr auto kLateHooks = []<size_t... index>(std::index_sequence<index...>) {
  return std::array{late_hook<index>...};
}(std::make_index_sequence<kCopies * kCallCount>());

bool redirect_copy(size_t copy, void* library) {
  std::vector<Redirection> functions;
  for (size_t index = copy * kCallCount; const char* name : kCalls) {
    if (Function* real = nullptr; recorder::bind(real, library, name)) {
      redirected[index] = real;
      functions.push_back({reinterpret_cast<void*>(real), reinterpret_cast<void*>(kLateHooks[index])});
    }
    ++index;
  }
  return redirect_everywhere(functions);
}

CUptiResult yield_and_call(const char* name, const void* caller, Word a, Word b, Word c, Word d) {
  cupti::yield_slot();
  const auto real = reinterpret_cast<Function*>(recorder::find_definition(name, caller));
  return real != nullptr ? real(a, b, c, d) : CUPTI_ERROR_NOT_INITIALIZED;
}

}  // namespace

bool needs_profiler_slot(std::string_view name) { return std::ranges::count(kCalls, name) != 0; }

bool intercept_profilers() {
  static constinit std::array<bool, kCopies> seen{};
  static constinit bool complete = true;
  static constinit recorder::LibraryWatch libraries;
  if (!libraries.changed()) return complete;
  for (size_t copy = 0; copy < kCopies; ++copy) {
    void* library = seen[copy] ? nullptr : recorder::loaded_library(cupti::kSonames[copy]);
    seen[copy] |= library != nullptr;
    if (library != nullptr) complete &= redirect_copy(copy, library);
  }
  return complete;
}

#define WHYOOM_DEFINE_HOOK(call)                                            \
  WHYOOM_EXPORT(CUptiResult, hook_##call, (Word, Word, Word, Word), #call); \
  CUptiResult hook_##call(Word a, Word b, Word c, Word d) {                 \
    return yield_and_call(#call, __builtin_return_address(0), a, b, c, d);  \
  }
WHYOOM_PROFILER_CALLS(WHYOOM_DEFINE_HOOK)

}  // namespace whyoom::interpose
