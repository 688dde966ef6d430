#include "interpose/pools/bfc/virtual_tables.h"

#include <link.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "interpose/pools/bfc/processor.h"
#include "recorder/session/loader.h"
#include "recorder/stacks/peek.h"
#include "trace_format/bfc_layout.h"

namespace whyoom::interpose::bfc {
namespace {

using recorder::peek;

constexpr uintptr_t kWord = sizeof(uintptr_t);
constexpr int kFewestSlots = 8;

std::span<const ElfW(Phdr)> headers_of(const dl_phdr_info& library) { return {library.dlpi_phdr, library.dlpi_phnum}; }

// What the loader has mapped. A table's pointers may lead anywhere in it: TensorFlow 2.10 holds two copies of BFC.
class Segments {
 public:
  Segments() {
    recorder::iterate_modules(
        [](dl_phdr_info* library, size_t, void* out) {
          for (const ElfW(Phdr) & header : headers_of(*library)) {
            if (header.p_type != PT_LOAD || (header.p_flags & PF_R) == 0) continue;
            const uintptr_t begin = library->dlpi_addr + header.p_vaddr;
            static_cast<Segments*>(out)->segments_.push_back({begin, begin + header.p_memsz, header.p_flags});
          }
          return 0;
        },
        this);
    std::ranges::sort(segments_, {}, &Segment::end);
  }

  // How many bytes can be read from here on.
  size_t room_at(uintptr_t address, uint32_t flag = PF_R) const {
    const auto segment = std::ranges::upper_bound(segments_, address, {}, &Segment::end);
    return segment != segments_.end() && segment->begin <= address && (segment->flags & flag) != 0
               ? segment->end - address
               : 0;
  }
  bool is_code(uintptr_t address) const { return room_at(address, PF_X) != 0; }

 private:
  struct Segment {
    uintptr_t begin;
    uintptr_t end;
    uint32_t flags;
  };
  std::vector<Segment> segments_;
};

// A type_info holds a pointer to its own table, then one to the name.
bool is_allocator_type(const Segments& segments, uintptr_t type_info) {
  constexpr size_t kLongestName = 64;
  if (segments.room_at(type_info) < 2 * kWord) return false;
  const auto* name = peek<const char*>(type_info + kWord);
  const size_t room = std::min(segments.room_at(reinterpret_cast<uintptr_t>(name)), kLongestName);
  return room != 0 && whyoom::bfc::is_allocator_type({name, strnlen(name, room)});
}

// Releases have added ways to allocate and to free. After those comes TracksAllocationSizes, which returns true.
std::optional<Slots> recognise(const Segments& segments, uintptr_t functions) {
  int count = 0;
  int tracks_sizes = 0;
  for (uintptr_t at = functions; segments.room_at(at) >= kWord && segments.is_code(peek(at)); at += kWord, ++count) {
    const bool readable = segments.room_at(peek(at)) >= kLongestTrivialFunction;
    if (tracks_sizes == 0 && readable && only_returns_true(peek<const uint8_t*>(at))) tracks_sizes = count;
  }
  const bool known = tracks_sizes == 6 || tracks_sizes == 7 || tracks_sizes == 10;
  if (!known || count <= tracks_sizes + 6) return std::nullopt;
  return Slots{
      .deallocate = tracks_sizes == 10 ? 7 : 5, .allocated_size = tracks_sizes + 3, .allocation_id = tracks_sizes + 4};
}

// A table is a zero, a pointer to its type_info, and then its functions.
std::vector<VirtualTable> find_tables(uintptr_t begin, uintptr_t bytes) {
  const Segments segments;
  std::vector<VirtualTable> tables;
  const uintptr_t end = begin + std::min(bytes, segments.room_at(begin));
  for (uintptr_t at = (begin + kWord - 1) & -kWord; at + (2 + kFewestSlots) * kWord <= end; at += kWord) {
    if (peek(at) != 0 || peek(at + kWord) == 0) continue;
    const uintptr_t functions = at + 2 * kWord;
    const uintptr_t last = peek(functions + (kFewestSlots - 1) * kWord);
    if (!segments.is_code(last) || !segments.is_code(peek(functions))) continue;
    if (!is_allocator_type(segments, peek(at + kWord))) continue;
    tables.push_back({reinterpret_cast<void**>(functions), recognise(segments, functions)});
  }
  return tables;
}

}  // namespace

ScannedLibrary scan_library(uintptr_t address) {
  struct Search {
    uintptr_t address;
    ScannedLibrary result;
  } search{address, {}};
  // No library can be unloaded during the callback.
  recorder::iterate_modules(
      [](dl_phdr_info* library, size_t, void* out) {
        auto& [wanted, result] = *static_cast<Search*>(out);
        const auto headers = headers_of(*library);
        const uintptr_t offset = wanted - library->dlpi_addr;
        const auto holds = [&](const ElfW(Phdr) & header) {
          return header.p_type == PT_LOAD && offset - header.p_vaddr < header.p_memsz;
        };
        if (std::ranges::none_of(headers, holds)) return 0;
        result.path = library->dlpi_name;
        const auto constants = std::ranges::find(headers, PT_GNU_RELRO, &ElfW(Phdr)::p_type);
        if (constants != headers.end()) {
          result.tables = find_tables(library->dlpi_addr + constants->p_vaddr, constants->p_memsz);
        }
        return 1;
      },
      &search);
  return search.result;
}

}  // namespace whyoom::interpose::bfc
