#include "analyzer/symbols/elf_symbols.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <gelf.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <memory>
#include <span>

#include "analyzer/symbols/function_name.h"

namespace whyoom {
namespace {

class ElfFile {
 public:
  explicit ElfFile(const std::string& path) : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    elf_version(EV_CURRENT);
    if (fstat(descriptor_, &status_) == 0 && S_ISREG(status_.st_mode))
      elf_ = elf_begin(descriptor_, ELF_C_READ_MMAP, nullptr);
  }
  ~ElfFile() {
    elf_end(elf_);
    if (descriptor_ >= 0) close(descriptor_);
  }
  ElfFile(const ElfFile&) = delete;
  ElfFile& operator=(const ElfFile&) = delete;

  Elf* get() const { return elf_; }

  bool is(const trace::Module& module) const {
    if (elf_ == nullptr) return false;
    const void* id = nullptr;
    const ssize_t length = dwelf_elf_gnu_build_id(elf_, &id);
    if (length > 0) return module.build_id() == std::string_view(static_cast<const char*>(id), length);
    return module.modified_unix_ns() == status_.st_mtim.tv_sec * uint64_t{1'000'000'000} + status_.st_mtim.tv_nsec;
  }

 private:
  int descriptor_;
  struct stat status_{};
  Elf* elf_ = nullptr;
};

std::string debug_file_path(const std::string& build_id) {
  std::string path = "/usr/lib/debug/.build-id/";
  for (size_t index = 0; index < build_id.size(); ++index) {
    path += fmt::format("{:02x}{}", static_cast<uint8_t>(build_id[index]), index == 0 ? "/" : "");
  }
  return path + ".debug";
}

// One pass over the tables for all offsets: libdwfl searches them anew for each, and they may hold a million symbols.
void name_functions(Elf* elf, NamedOffsets& frames) {
  std::vector<uint64_t> offsets;
  for (const auto& [offset, unused] : frames) offsets.push_back(offset);
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf, section)) != nullptr;) {
    GElf_Shdr header{};
    if (gelf_getshdr(section, &header) == nullptr || (header.sh_type != SHT_SYMTAB && header.sh_type != SHT_DYNSYM))
      continue;
    const Elf_Data* data = elf_getdata(section, nullptr);
    if (data == nullptr || gelf_getclass(elf) != ELFCLASS64) continue;
    for (const Elf64_Sym& symbol :
         std::span(static_cast<const Elf64_Sym*>(data->d_buf), data->d_size / sizeof(Elf64_Sym))) {
      if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC) continue;
      // A return address lies after its call, so it may be the function's very end.
      for (auto offset = std::ranges::upper_bound(offsets, symbol.st_value);
           offset != offsets.end() && *offset - symbol.st_value <= symbol.st_size; ++offset) {
        std::string& function = frames[*offset].back().function;
        const char* name = function.empty() ? elf_strptr(elf, header.sh_link, symbol.st_name) : nullptr;
        if (name != nullptr) function = short_function_name(name);
      }
    }
  }
}

uint64_t unsigned_attribute(Dwarf_Die* die, unsigned name) {
  Dwarf_Attribute attribute{};
  Dwarf_Word value = 0;
  dwarf_formudata(dwarf_attr(die, name, &attribute), &value);
  return value;
}

std::string text_attribute(Dwarf_Die* die, unsigned name) {
  Dwarf_Attribute attribute{};
  const char* text = dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
  return text != nullptr ? text : "";
}

std::string source_path(Dwarf_Die* unit, const char* file) {
  if (file == nullptr) return {};
  return (std::filesystem::path(text_attribute(unit, DW_AT_comp_dir)) / file).lexically_normal();
}

// Outermost first.
void find_inlined_calls(Dwarf_Die* parent, uint64_t address, std::vector<Dwarf_Die>& calls) {
  Dwarf_Die child{};
  for (int more = dwarf_child(parent, &child); more == 0; more = dwarf_siblingof(&child, &child)) {
    const bool inside = dwarf_haspc(&child, address) > 0;
    if (inside && dwarf_tag(&child) == DW_TAG_inlined_subroutine) calls.push_back(child);
    if (inside || dwarf_tag(&child) == DW_TAG_namespace) find_inlined_calls(&child, address, calls);
    if (inside) return;
  }
}

void add_lines(Dwarf_Die* unit, uint64_t address, std::vector<Frame>& frames) {
  Dwarf_Line* row = dwarf_getsrc_die(unit, address);
  int line = 0;
  if (row == nullptr || dwarf_lineno(row, &line) != 0) return;
  frames.back().file = source_path(unit, dwarf_linesrc(row, nullptr, nullptr));
  frames.back().line = line;

  std::vector<Dwarf_Die> calls;
  find_inlined_calls(unit, address, calls);
  Dwarf_Files* files = nullptr;
  if (calls.empty() || dwarf_getsrcfiles(unit, &files, nullptr) != 0) return;
  for (auto call = calls.rbegin(); call != calls.rend(); ++call) {
    Frame caller = frames.back();
    caller.file =
        source_path(unit, dwarf_filesrc(files, unsigned_attribute(&*call, DW_AT_call_file), nullptr, nullptr));
    caller.line = unsigned_attribute(&*call, DW_AT_call_line);
    const std::string mangled = text_attribute(&*call, DW_AT_linkage_name);
    frames.back().function =
        mangled.empty() ? text_attribute(&*call, DW_AT_name) : short_function_name(mangled.c_str());
    frames.push_back(std::move(caller));
  }
}

// By each unit's own ranges: clang writes no index of addresses.
void name_lines(Elf* elf, NamedOffsets& frames) {
  const std::unique_ptr<Dwarf, int (*)(Dwarf*)> dwarf(dwarf_begin_elf(elf, DWARF_C_READ, nullptr), dwarf_end);
  Dwarf_Die unit{};
  for (Dwarf_CU* cursor = nullptr;
       dwarf && dwarf_get_units(dwarf.get(), cursor, &cursor, nullptr, nullptr, &unit, nullptr) == 0;) {
    Dwarf_Addr base = 0;
    Dwarf_Addr begin = 0;
    Dwarf_Addr end = 0;
    for (ptrdiff_t range = 0; (range = dwarf_ranges(&unit, range, &base, &begin, &end)) > 0;) {
      if (begin == 0) continue;  // code that the linker dropped
      for (auto entry = frames.upper_bound(begin); entry != frames.end() && entry->first <= end; ++entry) {
        if (entry->second.back().file.empty()) add_lines(&unit, entry->first - 1, entry->second);
      }
    }
  }
}

}  // namespace

ModuleNames name_offsets(const trace::Module& module, const std::set<uint64_t>& offsets, bool with_lines) {
  const ElfFile file(module.path());
  const ElfFile debug_file(with_lines ? debug_file_path(module.build_id()) : "");
  const ElfFile& source = debug_file.is(module) ? debug_file : file;
  ModuleNames names;
  if (!source.is(module)) {
    names.problem = {file.get() == nullptr ? "note.module.missing" : "note.module.changed", module.path()};
    return names;
  }
  for (const uint64_t offset : offsets) names.frames[offset].emplace_back();
  name_functions(source.get(), names.frames);
  if (with_lines) name_lines(source.get(), names.frames);
  return names;
}

}  // namespace whyoom
