#include "attach/memory.h"

#include <fcntl.h>
#include <link.h>

#include <fstream>
#include <map>

#include "attach/permission.h"
#include "attach/processor.h"
#include "trace_format/input_error.h"

namespace whyoom::attach {
namespace {

constexpr int kLongestList = 1 << 16;  // the job may change a list while we follow it

class Module {
 public:
  Module(const JobMemory& memory, uint64_t bias, uint64_t dynamic) : memory_(memory), bias_(bias) {
    for (Elf64_Dyn entry{}; (entry = memory.read<Elf64_Dyn>(dynamic)).d_tag != DT_NULL; dynamic += sizeof entry) {
      tags_[entry.d_tag] = entry.d_un.d_val;
    }
  }

  // The loader has relocated most of these.
  uint64_t table(int64_t tag) const {
    const auto found = tags_.find(tag);
    if (found == tags_.end() || found->second == 0) return 0;
    return found->second < bias_ && tag != DT_DEBUG ? found->second + bias_ : found->second;
  }

  // The default version of a function that it defines, or 0.
  uint64_t find(const std::string& name) const {
    const uint64_t hashes = table(DT_GNU_HASH);
    if (hashes == 0) return 0;
    const auto [bucket_count, first_symbol, filter_words] = memory_.read<std::array<uint32_t, 3>>(hashes);
    if (bucket_count == 0) return 0;
    uint32_t hash = 5381;
    for (const unsigned char letter : name) hash = hash * 33 + letter;
    const uint64_t buckets = hashes + 16 + uint64_t{8} * filter_words;
    uint64_t index = memory_.read<uint32_t>(buckets + uint64_t{4} * (hash % bucket_count));
    for (bool last = index == 0; !last; ++index) {
      const auto link = memory_.read<uint32_t>(buckets + 4 * (bucket_count + index - first_symbol));
      last = (link & 1) != 0;
      if ((link | 1) != (hash | 1)) continue;
      const auto symbol = memory_.read<Elf64_Sym>(table(DT_SYMTAB) + index * sizeof(Elf64_Sym));
      const bool hidden = table(DT_VERSYM) != 0 && memory_.read<int16_t>(table(DT_VERSYM) + 2 * index) < 0;
      if (!hidden && symbol.st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol.st_info) == STT_FUNC &&
          memory_.read(table(DT_STRTAB) + symbol.st_name, name.size() + 1) == name + '\0') {
        return bias_ + symbol.st_value;
      }
    }
    return 0;
  }

 private:
  const JobMemory& memory_;
  uint64_t bias_;
  std::map<int64_t, uint64_t> tags_;
};

void check_processor(const Process& job) {
  Elf64_Ehdr header{};
  const bool readable = std::ifstream(job.proc("exe")).read(reinterpret_cast<char*>(&header), sizeof header).good();
  if (readable && (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != kProcessor.elf_machine)) {
    throw InputError("it was built for another processor");
  }
}

// The loader's list of libraries, in the order in which it searches them.
uint64_t first_link(const Process& job, const JobMemory& memory) {
  std::map<uint64_t, uint64_t> facts;
  std::ifstream file(job.proc("auxv"));
  for (Elf64_auxv_t fact{}; file.read(reinterpret_cast<char*>(&fact), sizeof fact);)
    facts[fact.a_type] = fact.a_un.a_val;
  std::map<uint32_t, uint64_t> segments;
  for (uint64_t index = 0; index < facts[AT_PHNUM]; ++index) {
    const auto segment = memory.read<Elf64_Phdr>(facts[AT_PHDR] + index * sizeof(Elf64_Phdr));
    segments[segment.p_type] = segment.p_vaddr;
  }
  if (!segments.contains(PT_PHDR) || !segments.contains(PT_DYNAMIC)) return 0;
  const uint64_t bias = facts[AT_PHDR] - segments[PT_PHDR];
  const uint64_t debug = Module(memory, bias, bias + segments[PT_DYNAMIC]).table(DT_DEBUG);
  return debug != 0 ? reinterpret_cast<uint64_t>(memory.read<r_debug>(debug).r_map) : 0;
}

JobFunctions search_libraries(const JobMemory& memory, uint64_t link) {
  JobFunctions found{};
  std::map<std::string, uint64_t*> wanted{{"__errno_location", &found.errno_location},
                                          {"pthread_create", &found.pthread_create},
                                          {"pthread_detach", &found.pthread_detach},
                                          {"dlopen", &found.dlopen},
                                          {"dlsym", &found.dlsym},
                                          {"dlerror", &found.dlerror}};
  for (int count = 0; link != 0 && count < kLongestList; ++count) {
    const auto entry = memory.read<link_map>(link);
    const Module module(memory, entry.l_addr, reinterpret_cast<uint64_t>(entry.l_ld));
    std::erase_if(wanted, [&](const auto& function) { return (*function.second = module.find(function.first)) != 0; });
    if (module.find("gnu_get_libc_version") != 0) found.mmap = module.find("mmap");
    if (wanted.empty() && found.mmap != 0) return found;
    link = reinterpret_cast<uint64_t>(entry.l_next);
  }
  throw InputError("it is not an ordinary, dynamically linked glibc program");
}

}  // namespace

JobMemory::JobMemory(const Process& job) : file_(open(job.proc("mem").c_str(), O_RDWR | O_CLOEXEC)) {
  if (!file_) throw InputError(explain_refusal(job));
}

std::string JobMemory::read(uint64_t address, size_t size) const {
  std::string bytes(size, 0);
  if (pread(file_.get(), bytes.data(), size, static_cast<off_t>(address)) != std::ssize(bytes)) throw MemoryError();
  return bytes;
}

void JobMemory::write(uint64_t address, std::span<const std::byte> bytes) const {
  if (pwrite(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(address)) != std::ssize(bytes)) {
    throw MemoryError();
  }
}

JobFunctions find_functions(const Process& job, const JobMemory& memory) {
  constexpr int kTries = 10;
  check_processor(job);
  for (int tries = 1;; ++tries) {
    try {
      return search_libraries(memory, first_link(job, memory));
    } catch (const MemoryError&) {
      if (tries == kTries) throw;
    }
  }
}

}  // namespace whyoom::attach
