// The structure of an ELF core: its memory, and what its notes say of the process.
#pragma once

#include "importers/core/dump_file.h"

namespace whyoom::importers {

// The ELF machine number, if `head` starts a core file.
std::optional<uint16_t> core_machine(std::string_view head);

namespace core {

struct Extent {
  uint64_t offset;
  uint64_t size;
  uint64_t address;
  bool is_notes;
};

// Those that have bytes in the file, in the file's order and without overlaps.
std::vector<Extent> read_extents(const ByteStream& input, DumpFile& file);

struct ProcessNotes {
  uint32_t pid = 0;
  uint32_t parent_pid = 0;
  std::string program;
  int signal = 0;  // 0 if a debugger took the core
  bool maps_tensorflow = false;
  bool maps_jax = false;
};

void read_notes(std::string_view notes, ProcessNotes& process);

}  // namespace core
}  // namespace whyoom::importers
