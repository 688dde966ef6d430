#include "interpose/loader/redirect.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/auxv.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include "interpose/loader/patch.h"
#include "recorder/session/loader.h"

namespace whyoom::interpose {
namespace {

constexpr uint64_t kMostBytesOfSegment = 64 << 20;  // the tables of pointers come first

struct StaticData {
  std::string library;
  uint64_t bias;
  uint64_t begin;
  uint64_t end;
};

// The loader reads a symbol's value at each look-up. A function may have several symbols, one for each version.
bool redirect_symbols(const Redirection& function, uint64_t& bias) {
  for (bool changed = false;; changed = true) {
    Dl_info info{};
    void* symbol = nullptr;
    if (dladdr1(function.real, &info, &symbol, RTLD_DL_SYMENT) == 0 || info.dli_saddr != function.real) return changed;
    ElfW(Addr) & value = static_cast<ElfW(Sym)*>(symbol)->st_value;
    bias = reinterpret_cast<uint64_t>(function.real) - value;
    if (!write_pointer(reinterpret_cast<void**>(&value), static_cast<char*>(function.hook) - bias)) return false;
  }
}

std::vector<StaticData> list_static_data() {
  std::vector<StaticData> segments;
  recorder::iterate_modules(
      [](dl_phdr_info* module, size_t, void* out) {
        for (const ElfW(Phdr) & segment : std::span(module->dlpi_phdr, module->dlpi_phnum)) {
          if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) == 0) continue;
          const uint64_t begin = module->dlpi_addr + segment.p_vaddr;
          const uint64_t end = begin + std::min(segment.p_memsz, kMostBytesOfSegment);
          static_cast<std::vector<StaticData>*>(out)->push_back({module->dlpi_name, module->dlpi_addr, begin, end});
        }
        return 0;
      },
      &segments);
  return segments;
}

// Read through a file, since a program may have put guard pages in its data.
bool redirect_pointers(std::ifstream& memory, const StaticData& data, std::span<const Redirection> functions) {
  bool complete = true;
  std::vector<void*> words(1 << 13);
  for (uint64_t at = data.begin & -sizeof(void*); at + sizeof(void*) <= data.end; at += words.size() * sizeof(void*)) {
    words.resize(std::min(words.size(), (data.end - at) / sizeof(void*)));
    memory.clear();
    memory.seekg(static_cast<std::streamoff>(at))
        .read(reinterpret_cast<char*>(words.data()), words.size() * sizeof(void*));
    for (size_t index = 0; memory && index < words.size(); ++index) {
      const auto function = std::ranges::find(functions, words[index], &Redirection::real);
      if (function != functions.end()) complete &= write_pointer(reinterpret_cast<void**>(at) + index, function->hook);
    }
  }
  return complete;
}

}  // namespace

bool redirect_everywhere(std::span<const Redirection> functions) {
  std::ifstream memory("/proc/self/mem", std::ios::binary);
  bool complete = memory.is_open();
  uint64_t definer = 0;
  for (const Redirection& function : functions) complete &= redirect_symbols(function, definer);
  for (const StaticData& data : list_static_data()) {
    const bool own = recorder::is_own_address(reinterpret_cast<void*>(data.begin));
    if (own || data.bias == definer || data.bias == getauxval(AT_BASE)) continue;
    // This waits until the loader has finished with it, and keeps it from going meanwhile.
    void* library = dlopen(data.library.empty() ? nullptr : data.library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) continue;
    link_map* map = nullptr;
    dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&map));
    if (map->l_addr == data.bias) complete &= redirect_pointers(memory, data, functions);
    dlclose(library);
  }
  return complete;
}

}  // namespace whyoom::interpose
