// The allocator's settings: from the environment, and from calls that change them, which may come before any CUDA use.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include "interpose/export.h"
#include "interpose/pools/pytorch/hooks.h"
#include "recorder/pool.h"
#include "recorder/session/loader.h"
#include "recorder/session/session.h"

#define WHYOOM_SET_OLD_STRING "_ZN3c104cuda20CUDACachingAllocator20setAllocatorSettingsERKSs"
#define WHYOOM_SET \
  "_ZN3c104cuda20CUDACachingAllocator20setAllocatorSettingsERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
#define WHYOOM_PARSE                                                                                       \
  "_ZN3c1016CachingAllocator26AcceleratorAllocatorConfig9parseArgsERKNSt7__cxx1112basic_stringIcSt11char_" \
  "traitsIcESaIcEEE"

namespace whyoom::interpose::pytorch {
namespace {

// Both of libstdc++'s strings start with a pointer to their text.
using String = const char* const&;

void note_applied(String settings) { recorder::note_setting("allocator_settings", settings); }

}  // namespace

void note_environment_settings() {
  recorder::note_variables(
      std::array{"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_NO_CUDA_MEMORY_CACHING"});
}

bool environment_sets_fraction() {
  return std::ranges::any_of(std::array{"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"}, [](const char* name) {
    const char* value = getenv(name);
    return value != nullptr && std::strstr(value, "per_process_memory_fraction") != nullptr;
  });
}

WHYOOM_EXPORT(void, set_old_string, (String), WHYOOM_SET_OLD_STRING);
void set_old_string(String settings) {
  static constinit recorder::NextDefinition<void(String)> real(WHYOOM_SET_OLD_STRING);
  real.get()(settings);
  note_applied(settings);
}

WHYOOM_EXPORT(void, set, (String), WHYOOM_SET);
void set(String settings) {
  static constinit recorder::NextDefinition<void(String)> real(WHYOOM_SET);
  real.get()(settings);
  note_applied(settings);
}

WHYOOM_EXPORT(void, parse, (void*, String), WHYOOM_PARSE);
void parse(void* config, String settings) {
  static constinit recorder::NextDefinition<void(void*, String)> real(WHYOOM_PARSE);
  real.get()(config, settings);
  note_applied(settings);
}

}  // namespace whyoom::interpose::pytorch
