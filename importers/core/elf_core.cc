#include "importers/core/elf_core.h"

#include <elf.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

namespace whyoom::importers {
namespace {

// Bytes that are missing read as zeros.
template <class T>
T load(std::string_view bytes, size_t offset = 0) {
  T value{};
  if (offset < bytes.size()) bytes.copy(reinterpret_cast<char*>(&value), sizeof value, offset);
  return value;
}

}  // namespace

std::optional<uint16_t> core_machine(std::string_view head) {
  const auto header = load<Elf64_Ehdr>(head);
  return head.starts_with(ELFMAG) && header.e_type == ET_CORE ? std::optional(header.e_machine) : std::nullopt;
}

namespace core {
namespace {

constexpr uint64_t kMostMappings = 1 << 22;

// Offsets in elf_prpsinfo and elf_prstatus, which are the same on x86-64 and aarch64.
constexpr size_t kPid = 24;
constexpr size_t kParentPid = 28;
constexpr size_t kProgram = 40;
constexpr size_t kSignal = 12;

// Not SIGTRAP, which is also how a debugger stops a process.
bool dumps_core(int signal) {
  constexpr int kSignals[] = {SIGQUIT, SIGILL, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGXCPU, SIGXFSZ, SIGSYS};
  return std::ranges::count(kSignals, signal) != 0;
}

void read_note(uint32_t type, std::string_view body, ProcessNotes& process) {
  if (type == NT_PRPSINFO) {
    process.pid = load<uint32_t>(body, kPid);
    process.parent_pid = load<uint32_t>(body, kParentPid);
    // Only the name: arguments may hold secrets.
    const auto name = load<std::array<char, 16>>(body, kProgram);
    process.program.assign(name.data(), strnlen(name.data(), name.size()));
  } else if (type == NT_PRSTATUS && dumps_core(load<int16_t>(body, kSignal))) {
    process.signal = load<int16_t>(body, kSignal);
  } else if (type == NT_FILE) {
    process.maps_tensorflow = body.find("libtensorflow_framework") != std::string_view::npos;
    process.maps_jax = body.find("xla_cuda_plugin") != std::string_view::npos;
  }
}

}  // namespace

std::vector<Extent> read_extents(const ByteStream& input, DumpFile& file) {
  const auto header = file.read<Elf64_Ehdr>(0);
  if (!header) input.fail("the core is cut short inside its header");
  if (header->e_ident[EI_CLASS] != ELFCLASS64) input.fail("it is the core of a 32-bit process, which cannot use CUDA");
  if (header->e_phentsize != sizeof(Elf64_Phdr)) input.fail("the core's header is damaged");

  // A count that does not fit the header is at the file's end, which may be gone. The table also ends where data
  // starts.
  std::vector<Extent> extents;
  uint64_t first_data = ~uint64_t{0};
  for (uint64_t index = 0; index < header->e_phnum || header->e_phnum == PN_XNUM; ++index) {
    const uint64_t at = header->e_phoff + index * sizeof(Elf64_Phdr);
    if (header->e_phnum == PN_XNUM && at + sizeof(Elf64_Phdr) > first_data) break;
    if (index == kMostMappings) input.fail("the core has more than 4,194,304 mappings, which is the limit");
    const auto entry = file.read<Elf64_Phdr>(at);
    if (!entry) input.fail("the core is cut short before any of its memory; raise `ulimit -c`");
    if ((entry->p_type != PT_LOAD && entry->p_type != PT_NOTE) || entry->p_filesz == 0) continue;
    if (std::max(entry->p_offset, entry->p_filesz) > DumpFile::kMostBytes) {
      input.fail("the core describes more than 4 TiB, which is the limit");
    }
    first_data = std::min(first_data, entry->p_offset);
    extents.push_back({entry->p_offset, entry->p_filesz, entry->p_vaddr, entry->p_type == PT_NOTE});
  }
  std::ranges::stable_sort(extents, {}, &Extent::offset);
  const auto overlap = [](const Extent& left, const Extent& right) { return left.offset + left.size > right.offset; };
  if (std::ranges::adjacent_find(extents, overlap) != extents.end())
    input.fail("the core is damaged: its parts overlap");
  return extents;
}

void read_notes(std::string_view notes, ProcessNotes& process) {
  while (notes.size() >= sizeof(Elf64_Nhdr)) {
    const auto header = load<Elf64_Nhdr>(notes);
    const uint64_t body = sizeof header + round_up(header.n_namesz, 4);
    if (body > notes.size()) return;
    if (notes.substr(sizeof header).starts_with("CORE"))
      read_note(header.n_type, notes.substr(body, header.n_descsz), process);
    notes.remove_prefix(std::min(notes.size(), body + round_up(header.n_descsz, 4)));
  }
}

}  // namespace core
}  // namespace whyoom::importers
