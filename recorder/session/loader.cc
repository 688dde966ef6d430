#include "recorder/session/loader.h"

#include <dlfcn.h>
#include <link.h>

#include <atomic>
#include <cerrno>
#include <span>
#include <string>
#include <vector>
#include "recorder/session/fork_guard.h"

// The linker defines these for the module that holds this code.
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[], _end[];

namespace whyoom::recorder {
namespace {

void* definition_in(const char* path, const char* name) {
  void* library = path == nullptr || *path == 0 ? nullptr : dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return nullptr;
  void* definition = own_dlsym(library, name);
  if (definition != nullptr && !is_own_address(definition)) return definition;
  dlclose(library);
  return nullptr;
}

// A library that precedes this one calls it as its own next definition, so calling that back would never end.
void* search_later_libraries(const char* name) {
  struct Search {
    bool preloaded = is_preloaded();
    std::vector<std::string> paths;
  } search;
  iterate_modules(
      [](dl_phdr_info* module, size_t, void* out) {
        auto& [preloaded, paths] = *static_cast<Search*>(out);
        paths.emplace_back(module->dlpi_name);
        if (preloaded && is_own_address(module->dlpi_phdr)) paths.clear();
        return 0;
      },
      &search);
  for (const std::string& path : search.paths) {
    if (void* definition = definition_in(path.c_str(), name)) return definition;
  }
  return nullptr;
}

Dlsym libc_dlsym() {
  static constinit std::atomic<Dlsym> known{nullptr};
  Dlsym found = known.load(std::memory_order_relaxed);
  // Asking for a version passes over other preloaded libraries' dlsym, which has none.
  for (const char* version : {"GLIBC_2.34", "GLIBC_2.2.5", "GLIBC_2.17"}) {
    if (found == nullptr) known = found = reinterpret_cast<Dlsym>(dlvsym(RTLD_NEXT, "dlsym", version));
  }
  return found;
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
  if (definition == nullptr) definition = own_dlsym(RTLD_NEXT, name);
  clear_loader_error();
  return definition;
}

void* find_definition(const char* name, const void* caller) {
  const int job_errno = errno;
  void* definition = find_visible_definition(name, caller);
  if (definition == nullptr) definition = definition_in("libcuda.so.1", name);
  if (definition == nullptr) definition = search_later_libraries(name);
  clear_loader_error();
  errno = job_errno;
  return definition;
}

bool LibraryWatch::changed() {
  const uint64_t before = loads_;
  iterate_modules(
      [](dl_phdr_info* module, size_t, void* out) {
        *static_cast<uint64_t*>(out) = module->dlpi_adds;
        return 1;
      },
      &loads_);
  return loads_ != before;
}

void* own_dlsym(void* library, const char* name) {
  // dlsym goes by its return address, so this call must not become a jump.
  void* volatile found = libc_dlsym()(library, name);
  return found;
}

Dlsym next_dlsym() {
  static constinit std::atomic<Dlsym> next{nullptr};
  const Dlsym found = next.load(std::memory_order_relaxed);
  return found != nullptr ? found : next = reinterpret_cast<Dlsym>(own_dlsym(RTLD_NEXT, "dlsym"));
}

std::string shim_ahead() {
  Dl_info first{};
  void* global_scope = dlopen(nullptr, RTLD_LAZY);  // RTLD_DEFAULT would search this library first
  const void* look_up = own_dlsym(global_scope, "dlsym");
  const bool is_first_copy = is_own_address(own_dlsym(global_scope, "whyoom_attach"));
  clear_loader_error();
  if (!is_first_copy || is_own_address(look_up) || dladdr(look_up, &first) == 0) return {};
  return std::string(first.dli_fname) + " comes before whyoom in LD_PRELOAD, and must come after it";
}

int iterate_modules(int (*visit)(dl_phdr_info* module, size_t size, void* data), void* data) {
  const ForkGuard guard;
  return dl_iterate_phdr(visit, data);
}

std::optional<LoadedModule> module_at(const void* address) {
  std::pair<uintptr_t, std::optional<LoadedModule>> search(reinterpret_cast<uintptr_t>(address), std::nullopt);
  iterate_modules(
      [](dl_phdr_info* module, size_t, void* out) {
        auto& [wanted, found] = *static_cast<decltype(search)*>(out);
        const ElfW(Dyn)* dynamic = nullptr;
        for (const ElfW(Phdr) & segment : std::span(module->dlpi_phdr, module->dlpi_phnum)) {
          const uintptr_t begin = module->dlpi_addr + segment.p_vaddr;
          if (segment.p_type == PT_DYNAMIC) dynamic = reinterpret_cast<const ElfW(Dyn)*>(begin);
          if (segment.p_type == PT_LOAD && wanted - begin < segment.p_memsz)
            found = LoadedModule{module->dlpi_addr, nullptr, (segment.p_flags & PF_X) != 0};
        }
        if (found) found->dynamic = dynamic;
        return static_cast<int>(found.has_value());
      },
      &search);
  return search.second;
}

bool is_code(const void* address) {
  const std::optional<LoadedModule> module = module_at(address);
  return !module || module->is_code;  // code can be made at run time
}

bool has_loaded(std::string_view file_prefix) {
  return iterate_modules(
             [](dl_phdr_info* module, size_t, void* prefix) {
               const std::string_view path = module->dlpi_name;
               return static_cast<int>(
                   path.substr(path.rfind('/') + 1).starts_with(*static_cast<std::string_view*>(prefix)));
             },
             &file_prefix) != 0;
}

bool is_preloaded() {
  const bool found = own_dlsym(dlopen(nullptr, RTLD_LAZY), "whyoom_attach") != nullptr;
  clear_loader_error();
  return found;
}

bool is_own_address(const void* address) { return address >= __ehdr_start && address < _end; }

void clear_loader_error() { dlerror(); }

}  // namespace whyoom::recorder
