// dlsym hands out wrappers for the driver's memory calls. dlopen is left alone: a wrapper would break $ORIGIN.
#include "interpose/loader/loader_hooks.h"

#include <dlfcn.h>

#include "cupti/subscriber.h"
#include "interpose/cuda/ways_in.h"
#include "interpose/export.h"
#include "interpose/loader/profiler_hooks.h"
#include "interpose/loader/redirect.h"
#include "interpose/pools/cupy/pool.h"
#include "recorder/session/loader.h"
#include "recorder/session/session.h"
#include "recorder/stacks/modules.h"
#include "recorder/stacks/native_memo.h"

namespace whyoom::interpose {
namespace {

using recorder::next_dlsym;
using recorder::own_dlsym;

using Dlclose = int (*)(void*);
Dlclose real_dlclose() {
  static constinit std::atomic<Dlclose> next{nullptr};
  return next != nullptr ? next.load() : next = reinterpret_cast<Dlclose>(own_dlsym(RTLD_NEXT, "dlclose"));
}

void* look_up_hooked(void* library, const char* name) {
  void* found = next_dlsym()(library, name);
  // A shim may have searched the global scope instead of the library.
  if (recorder::is_own_address(found) && library != RTLD_DEFAULT) found = own_dlsym(library, name);
  if (found == nullptr) return nullptr;
  // Our export must not stand in for a definition that the caller could not see.
  if (recorder::is_own_address(found)) {
    if (void* hidden = recorder::find_visible_definition(name, __builtin_return_address(0)))
      return recorder::is_code(hidden) ? found : hidden;
    own_dlsym(RTLD_NEXT, name);  // fails, and so sets dlerror()
    return nullptr;
  }
  if (!recorder::is_code(found)) return found;  // a variable that is named after the function
  const int job_errno = errno;
  if (needs_profiler_slot(name)) {
    cupti::yield_slot();
  } else {
    found = wrap_symbol(name, found);
  }
  errno = job_errno;
  return found;
}

}  // namespace

extern "C" recorder::Dlsym whyoom_choose_dlsym(void* library, const char* name) {
  if (name[0] == 'P' && std::string_view(name).starts_with("PyInit_")) cupy::on_extension_import(name);
  const bool hooked =
      library != RTLD_NEXT && name[0] == 'c' && name[1] == 'u' && (is_driver_call(name) || needs_profiler_slot(name));
  return hooked ? look_up_hooked : next_dlsym();
}

// A job built with ASan would refuse to start behind a preloaded library, though this one replaces no allocator.
WHYOOM_EXPORT(const char*, sanitizer_options, (), "__asan_default_options");
const char* sanitizer_options() { return "verify_asan_link_order=0"; }

WHYOOM_EXPORT(int, close_library, (void* library), "dlclose");
int close_library(void* library) {
  if (!recorder::recording()) return real_dlclose()(library);
  const uint64_t unloaded = recorder::unload_count();
  const int result = real_dlclose()(library);
  if (recorder::unload_count() != unloaded) recorder::NativeMemo::invalidate_all();
  return result;
}

bool intercept_unloading() {
  const Redirection function{reinterpret_cast<void*>(real_dlclose()), reinterpret_cast<void*>(close_library)};
  return redirect_everywhere({&function, 1});
}

}  // namespace whyoom::interpose
