#include "importers/gpu_core/cubin.h"

#include <elfutils/libdw.h>
#include <gelf.h>

namespace whyoom::importers::gpu_core {
namespace {

constexpr size_t kMostInlined = 32;

// A device function that was not inlined lies inside its kernel's symbol, and is called $kernel$function.
std::string function_at(Elf* elf, uint64_t address) {
  std::string_view name;
  uint64_t smallest = ~uint64_t{0};
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf, section)) != nullptr;) {
    GElf_Shdr header{};
    if (gelf_getshdr(section, &header) == nullptr || header.sh_type != SHT_SYMTAB) continue;
    Elf_Data* data = elf_getdata(section, nullptr);
    GElf_Sym symbol{};
    for (int index = 0; data != nullptr && gelf_getsym(data, index, &symbol) != nullptr; ++index) {
      if (GELF_ST_TYPE(symbol.st_info) != STT_FUNC || address - symbol.st_value >= symbol.st_size) continue;
      const char* text = elf_strptr(elf, header.sh_link, symbol.st_name);
      if (text == nullptr || symbol.st_size >= smallest) continue;
      name = text;
      smallest = symbol.st_size;
    }
    break;
  }
  return std::string(name.substr(name.rfind('$') + 1));
}

// With -lineinfo a cubin has line tables and no other debug information.
Dwarf_Line* row_at(Dwarf* dwarf, uint64_t address, Dwarf_Lines*& table) {
  Dwarf_CU* unit = nullptr;
  size_t count = 0;
  for (Dwarf_Off offset = 0, next = 0;
       dwarf_next_lines(dwarf, offset, &next, &unit, nullptr, nullptr, &table, &count) == 0 && next > offset;
       offset = next) {
    Dwarf_Line* found = nullptr;
    for (size_t index = 0; index < count; ++index) {
      Dwarf_Line* row = dwarf_onesrcline(table, index);
      Dwarf_Addr start = 0;
      bool ends = false;
      if (dwarf_lineaddr(row, &start) != 0 || dwarf_lineendsequence(row, &ends) != 0 || start > address) break;
      found = ends ? nullptr : row;
    }
    if (found != nullptr) return found;
  }
  return nullptr;
}

std::vector<NamedFrame> frames_at(Dwarf* dwarf, uint64_t address, const std::string& function) {
  std::vector<NamedFrame> frames;
  Dwarf_Lines* table = nullptr;
  for (Dwarf_Line* row = dwarf != nullptr ? row_at(dwarf, address, table) : nullptr;
       row != nullptr && frames.size() < kMostInlined; row = dwarf_linecontext(table, row)) {
    const char* file = dwarf_linesrc(row, nullptr, nullptr);
    const char* inlined = dwarf_linefunctionname(dwarf, row);
    int line = 0;
    dwarf_lineno(row, &line);
    frames.push_back(
        {inlined != nullptr ? inlined : function, file != nullptr ? file : "", static_cast<uint32_t>(line), true});
  }
  if (frames.empty()) frames.push_back({function, "", 0, true});
  return frames;
}

}  // namespace

void name_addresses(std::string image, CodeNames& names) {
  elf_version(EV_CURRENT);
  const std::unique_ptr<Elf, int (*)(Elf*)> elf(elf_memory(image.data(), image.size()), elf_end);
  std::unique_ptr<Dwarf, int (*)(Dwarf*)> dwarf(nullptr, dwarf_end);
  for (auto& [address, frames] : names) {
    const std::string function = elf && frames.empty() ? function_at(elf.get(), address) : "";
    if (function.empty()) continue;
    if (!dwarf) dwarf.reset(dwarf_begin_elf(elf.get(), DWARF_C_READ, nullptr));
    frames = frames_at(dwarf.get(), address, function);
  }
}

}  // namespace whyoom::importers::gpu_core
