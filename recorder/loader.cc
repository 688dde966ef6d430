#include "recorder/loader.h"

#include <dlfcn.h>
#include <link.h>

#include <atomic>
#include <cerrno>
#include <string>
#include <vector>

// The linker defines these for the module that holds this code.
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[], _end[];

namespace whyoom::recorder {
namespace {

void* definition_in(const char* path, const char* name) {
  void* library = path == nullptr || *path == 0 ? nullptr : dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return nullptr;
  void* definition = real_dlsym()(library, name);
  if (definition != nullptr && !is_own_address(definition)) return definition;
  dlclose(library);
  return nullptr;
}

void* search_all_libraries(const char* name) {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* module, size_t, void* out) {
        static_cast<std::vector<std::string>*>(out)->emplace_back(module->dlpi_name);
        return 0;
      },
      &paths);
  for (const std::string& path : paths) {
    if (void* definition = definition_in(path.c_str(), name)) return definition;
  }
  return nullptr;
}

}  // namespace

void* loaded_library(const char* soname) {
  void* library = dlopen(soname, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) clear_loader_error();
  return library;
}

void* find_visible_definition(const char* name, const void* caller) {
  Dl_info info{};
  void* definition = caller != nullptr && dladdr(caller, &info) != 0 ? definition_in(info.dli_fname, name) : nullptr;
  if (definition == nullptr) definition = real_dlsym()(RTLD_NEXT, name);
  clear_loader_error();
  return definition;
}

void* find_definition(const char* name, const void* caller) {
  const int job_errno = errno;
  void* definition = find_visible_definition(name, caller);
  if (definition == nullptr) definition = search_all_libraries(name);
  clear_loader_error();
  errno = job_errno;
  return definition;
}

bool LibraryWatch::changed() {
  const uint64_t before = loads_;
  dl_iterate_phdr(
      [](dl_phdr_info* module, size_t, void* out) {
        *static_cast<uint64_t*>(out) = module->dlpi_adds;
        return 1;
      },
      &loads_);
  return loads_ != before;
}

Dlsym real_dlsym() {
  static constinit std::atomic<Dlsym> next{nullptr};
  Dlsym found = next.load(std::memory_order_relaxed);
  if (found != nullptr) [[likely]] {
    return found;
  }
  for (const char* version : {"GLIBC_2.34", "GLIBC_2.2.5", "GLIBC_2.17"}) {
    if (found == nullptr) found = reinterpret_cast<Dlsym>(dlvsym(RTLD_NEXT, "dlsym", version));
  }
  // That may have passed over another preloaded library's dlsym, which has no version.
  found = reinterpret_cast<Dlsym>(found(RTLD_NEXT, "dlsym"));
  next.store(found, std::memory_order_relaxed);
  return found;
}

bool is_preloaded() {
  const bool found = real_dlsym()(dlopen(nullptr, RTLD_LAZY), "whyoom_attach") != nullptr;
  clear_loader_error();
  return found;
}

bool is_own_address(const void* address) { return address >= __ehdr_start && address < _end; }

void clear_loader_error() { dlerror(); }

}  // namespace whyoom::recorder
