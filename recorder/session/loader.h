// Questions to the dynamic loader. They take its lock, so never ask while holding another.
#pragma once

#include <link.h>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string>

namespace whyoom::recorder {

// A library that is already in the process, or null. It then stays loaded.
void* loaded_library(const char* soname);

// The definition of `name` that the job would use without this library. Python loads extensions RTLD_LOCAL, where
// RTLD_NEXT cannot see them. `caller`, an address, picks among several copies.
void* find_definition(const char* name, const void* caller = nullptr);

// The same, in the global scope and the caller's own only.
void* find_visible_definition(const char* name, const void* caller);

// A definition that is looked up at its first call.
template <class Function>
class NextDefinition {
 public:
  constexpr explicit NextDefinition(const char* name) : name_(name) {}

  Function* get() {
    if (found_.load(std::memory_order_acquire) == nullptr) found_ = reinterpret_cast<Function*>(find_definition(name_));
    return found_;
  }

 private:
  const char* name_;
  std::atomic<Function*> found_ = nullptr;
};

// Asking for a library that is absent searches the disk, so whoever polls asks this first.
class LibraryWatch {
 public:
  // Whether any was loaded since the last call.
  bool changed();

 private:
  uint64_t loads_ = 0;
};

// The dlsym that the job's look-ups go on to, which may be another preloaded library's.
using Dlsym = void* (*)(void*, const char*);
Dlsym next_dlsym();
// The C library's, for whyoom's own look-ups. Through another's, RTLD_NEXT would pass over that library.
void* own_dlsym(void* library, const char* name);

// If a library that is preloaded before this one takes the job's look-ups, a clause that says so. Else empty.
std::string shim_ahead();

// dl_iterate_phdr, inside a ForkGuard.
int iterate_modules(int (*visit)(dl_phdr_info* module, size_t size, void* data), void* data);

struct LoadedModule {
  uintptr_t bias;
  const ElfW(Dyn) * dynamic;
  bool is_code;  // at the address that was asked about
};
std::optional<LoadedModule> module_at(const void* address);
bool is_code(const void* address);
bool has_loaded(std::string_view file_prefix);

// Whether this library, or another copy of it, is in the global scope.
bool is_preloaded();

bool is_own_address(const void* address);

template <class Pointer>
bool bind(Pointer& pointer, void* library, const char* name) {
  void* found = library == nullptr ? nullptr : own_dlsym(library, name);
  pointer = reinterpret_cast<Pointer>(found);
  return found != nullptr;
}

// Keeps the recorder's failed look-ups out of the job's next dlerror().
void clear_loader_error();

}  // namespace whyoom::recorder
