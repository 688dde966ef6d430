#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "trace_format/bfc_layout.h"

namespace whyoom::interpose::bfc {

using namespace whyoom::bfc;

// Reads this process through the kernel, so that a wrong guess or a stale pointer cannot fault.
class OwnMemory : public MemoryReader {
 public:
  bool read(uint64_t address, void* out, size_t bytes) const override;
};

// The addresses in malloc's heaps that hold one of these words. It reads them all, which takes about a second a GiB.
std::vector<uint64_t> search_heaps(std::span<const uint64_t> words);

}  // namespace whyoom::interpose::bfc
