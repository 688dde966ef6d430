#include "interpose/loader/patch.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <mutex>
#include <span>
#include <vector>

#include "recorder/session/loader.h"

namespace whyoom::interpose {
namespace {

// The two processors' numbers do not collide.
bool binds_address(uint64_t relocation_type) {
  constexpr uint64_t kTypes[] = {R_X86_64_JUMP_SLOT,  R_X86_64_GLOB_DAT,  R_X86_64_64,
                                 R_AARCH64_JUMP_SLOT, R_AARCH64_GLOB_DAT, R_AARCH64_ABS64};
  return std::ranges::count(kTypes, relocation_type) != 0;
}

template <class T>
std::vector<T> read_array(std::ifstream& file, uint64_t offset, uint64_t bytes) {
  constexpr uint64_t kMostBytes = 256 << 20;
  std::vector<T> items(bytes <= kMostBytes ? bytes / sizeof(T) : 0);
  file.seekg(static_cast<std::streamoff>(offset)).read(reinterpret_cast<char*>(items.data()), items.size() * sizeof(T));
  return file ? items : std::vector<T>();
}

// The loader protects only the whole pages of a RELRO segment.
int protection_of(uintptr_t page, uintptr_t page_size) {
  struct Search {
    uintptr_t page;
    uintptr_t page_size;
    int protection;
  } search{page, page_size, PROT_NONE};
  recorder::iterate_modules(
      [](dl_phdr_info* module, size_t, void* out) {
        auto& found = *static_cast<Search*>(out);
        for (const ElfW(Phdr) & segment : std::span(module->dlpi_phdr, module->dlpi_phnum)) {
          const uintptr_t begin = (module->dlpi_addr + segment.p_vaddr) & -found.page_size;
          const uintptr_t end = module->dlpi_addr + segment.p_vaddr + segment.p_memsz;
          if (found.page < begin || found.page >= end) continue;
          if (segment.p_type == PT_GNU_RELRO && found.page + found.page_size <= end)
            return found.protection = PROT_READ;
          if (segment.p_type != PT_LOAD) continue;
          found.protection |= PROT_READ | ((segment.p_flags & PF_W) != 0 ? PROT_WRITE : 0) |
                              ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0);
        }
        return found.protection;
      },
      &search);
  return search.protection;
}

}  // namespace

LoadedLibrary::LoadedLibrary(const char* soname) : handle_(recorder::loaded_library(soname)) {
  if (handle_ != nullptr) dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map_));
}

void* LoadedLibrary::find_symbol(const char* name) const {
  void* found = nullptr;
  if (!recorder::bind(found, handle_, name)) recorder::clear_loader_error();
  return found;
}

std::unordered_map<const void*, std::string> LoadedLibrary::functions_containing(std::string_view part) const {
  std::unordered_map<const void*, std::string> functions;
  std::ifstream file(path(), std::ios::binary);
  const auto header = read_array<ElfW(Ehdr)>(file, 0, sizeof(ElfW(Ehdr)));
  if (header.empty()) return functions;
  const auto sections = read_array<ElfW(Shdr)>(file, header[0].e_shoff, header[0].e_shnum * sizeof(ElfW(Shdr)));
  const auto table = std::ranges::find(sections, SHT_SYMTAB, &ElfW(Shdr)::sh_type);
  if (table == sections.end() || table->sh_link >= sections.size()) return functions;
  auto names = read_array<char>(file, sections[table->sh_link].sh_offset, sections[table->sh_link].sh_size);
  names.push_back('\0');
  for (const ElfW(Sym) & symbol : read_array<ElfW(Sym)>(file, table->sh_offset, table->sh_size)) {
    if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_name >= names.size()) continue;
    const std::string_view name = &names[symbol.st_name];
    if (name.find(part) == std::string_view::npos) continue;
    functions.emplace(reinterpret_cast<const void*>(map_->l_addr + symbol.st_value), name);
  }
  return functions;
}

void for_each_binding(uintptr_t bias, const ElfW(Dyn) * dynamic, int table,
                      const std::function<void(const Binding&)>& visit) {
  std::array<uintptr_t, DT_NUM> tags{};
  size_t without_symbol = 0;  // these come first
  for (const ElfW(Dyn)* entry = dynamic; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag < DT_NUM) tags[entry->d_tag] = entry->d_un.d_val;
    if (entry->d_tag == DT_RELACOUNT && table == DT_RELA) without_symbol = entry->d_un.d_val;
  }
  // The loader adds the bias to these only where the dynamic section is writable.
  const auto address = [&](int tag) { return tags[tag] < bias ? tags[tag] + bias : tags[tag]; };
  const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(address(DT_SYMTAB));
  const auto* names = reinterpret_cast<const char*>(address(DT_STRTAB));
  const std::span relocations(reinterpret_cast<const ElfW(Rela)*>(address(table)),
                              tags[table == DT_RELA ? DT_RELASZ : DT_PLTRELSZ] / sizeof(ElfW(Rela)));
  for (const ElfW(Rela) & relocation : relocations.subspan(std::min(without_symbol, relocations.size()))) {
    if (!binds_address(ELF64_R_TYPE(relocation.r_info)) || relocation.r_addend != 0) continue;
    const ElfW(Sym) & symbol = symbols[ELF64_R_SYM(relocation.r_info)];
    visit({names + symbol.st_name, &symbol, reinterpret_cast<void**>(bias + relocation.r_offset)});
  }
}

// Calls go through jump slots or, without a PLT, through plain GOT entries.
std::vector<Binding> LoadedLibrary::imports(const std::function<bool(const char*)>& wanted) const {
  std::vector<Binding> slots;
  if (!*this) return slots;
  for (const int table : {DT_JMPREL, DT_RELA}) {
    for_each_binding(map_->l_addr, map_->l_ld, table, [&](const Binding& binding) {
      if (wanted(binding.name)) slots.push_back(binding);
    });
  }
  return slots;
}

bool LoadedLibrary::redirect(const std::string& name, void* hook, void** real) const {
  const std::vector<Binding> slots = imports([&](const char* other) { return strcmp(other, name.c_str()) == 0; });
  if (slots.empty()) return false;
  // As the loader would choose. The slot itself may still lead to the lazy binder, which would overwrite the hook.
  *real = recorder::own_dlsym(RTLD_DEFAULT, name.c_str());
  if (*real == nullptr) *real = find_symbol(name.c_str());
  return *real != nullptr &&
         std::ranges::all_of(slots, [&](const Binding& import) { return write_pointer(import.slot, hook); });
}

bool write_pointer(void** slot, void* value) {
  const auto page_size = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  const uintptr_t page = reinterpret_cast<uintptr_t>(slot) & -page_size;
  const int protection = protection_of(page, page_size);
  if (protection == PROT_NONE) return false;
  // Another thread must not take the page's permission away again in between.
  static constinit std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (mprotect(reinterpret_cast<void*>(page), page_size, protection | PROT_WRITE) != 0) return false;
  __atomic_store_n(slot, value, __ATOMIC_RELEASE);
  mprotect(reinterpret_cast<void*>(page), page_size, protection);
  return true;
}

}  // namespace whyoom::interpose
