#include "interpose/pools/bfc/own_memory.h"

#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <fstream>

namespace whyoom::interpose::bfc {
namespace {

// The main heap, and the arenas that glibc gives to other threads.
std::vector<Region> list_heaps() {
  constexpr uint64_t kArena = 64 << 20;
  std::vector<Region> heaps;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    uint64_t begin = 0;
    uint64_t end = 0;
    int path = 0;
    // NOLINTNEXTLINE(cert-err34-c)
    sscanf(line.c_str(), "%" SCNx64 "-%" SCNx64 " rw-p %*x %*x:%*x 0 %n", &begin, &end, &path);
    if (path == 0) continue;
    const std::string_view name = std::string_view(line).substr(path);
    const bool is_arena = name.empty() && begin % kArena == 0 && end - begin <= kArena;
    if (name == "[heap]" || is_arena) heaps.push_back({begin, end - begin});
  }
  return heaps;
}

}  // namespace

bool OwnMemory::read(uint64_t address, void* out, size_t bytes) const {
  const iovec to{out, bytes};
  const iovec from{reinterpret_cast<void*>(address), bytes};
  return process_vm_readv(getpid(), &to, 1, &from, 1, 0) == static_cast<ssize_t>(bytes);
}

std::vector<uint64_t> search_heaps(std::span<const uint64_t> words) {
  constexpr uint64_t kPieceBytes = 256 << 10;
  constexpr uint64_t kMostBytes = uint64_t{4} << 30;  // of each heap: allocators are made early in a job
  const auto [lowest, highest] = std::ranges::minmax(words);
  std::vector<uint64_t> found;
  std::vector<uint64_t> piece(kPieceBytes / sizeof(uint64_t));
  for (const Region& heap : list_heaps()) {
    for (uint64_t offset = 0; offset < std::min(heap.size, kMostBytes); offset += kPieceBytes) {
      const uint64_t bytes = std::min(kPieceBytes, heap.size - offset);
      if (!OwnMemory().read(heap.address + offset, piece.data(), bytes)) break;
      for (size_t index = 0; index < bytes / sizeof(uint64_t); ++index) {
        if (piece[index] - lowest > highest - lowest || std::ranges::count(words, piece[index]) == 0) continue;
        found.push_back(heap.address + offset + index * sizeof(uint64_t));
      }
    }
  }
  return found;
}

}  // namespace whyoom::interpose::bfc
