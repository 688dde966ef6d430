// Redirects calls inside a library that is already loaded.
#pragma once

#include <link.h>

#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace whyoom::interpose {

// A pointer that the loader filled in with a symbol's address.
struct Binding {
  const char* name;
  const ElfW(Sym) * symbol;
  void** slot;
};

// Calls `visit` for a module's bindings in its table DT_JMPREL or DT_RELA. It allocates nothing.
void for_each_binding(uintptr_t bias, const ElfW(Dyn) * dynamic, int table,
                      const std::function<void(const Binding&)>& visit);

class LoadedLibrary {
 public:
  explicit LoadedLibrary(const char* soname);

  explicit operator bool() const { return map_ != nullptr; }
  const char* path() const { return map_->l_name; }

  // Searches the library and those that it needs.
  template <class Pointer>
  Pointer symbol(const char* name) const {
    return reinterpret_cast<Pointer>(find_symbol(name));
  }

  // Functions of the file's full symbol table whose names contain `part`, by address.
  std::unordered_map<const void*, std::string> functions_containing(std::string_view part) const;

  // Each slot through which the library calls a function whose name is `wanted`.
  std::vector<Binding> imports(const std::function<bool(const char* name)>& wanted) const;

  // Points the import `name` at `hook`, after setting `real`.
  template <class Function>
  bool redirect_import(const std::string& name, Function* hook, Function*& real) const {
    return redirect(name, reinterpret_cast<void*>(hook), reinterpret_cast<void**>(&real));
  }

 private:
  void* find_symbol(const char* name) const;
  bool redirect(const std::string& name, void* hook, void** real) const;

  void* handle_;
  link_map* map_ = nullptr;
};

// Writes a pointer in a library's data, even where the loader has made it read-only.
bool write_pointer(void** slot, void* value);

// Replaces a virtual function, after setting `real`.
template <class Function>
bool redirect_slot(void** slot, Function* hook, Function*& real) {
  if (slot == nullptr) return false;
  real = reinterpret_cast<Function*>(*slot);
  return write_pointer(slot, reinterpret_cast<void*>(hook));
}

}  // namespace whyoom::interpose
