#pragma once

#include <set>

#include "importers/core/elf_core.h"
#include "importers/trace_builder.h"
#include "trace_format/bfc_layout.h"

namespace whyoom::importers::core {

struct BfcHeap {
  bfc::Allocator allocator;
  bfc::HeapMap map;
};

// Reads the allocators whose bins are at those addresses, and passes over what proves to be none.
std::vector<BfcHeap> read_bfc_heaps(DumpFile& file, std::vector<Extent> extents, const std::set<uint64_t>& bins);

void add_bfc_heap(const BfcHeap& heap, const std::string& framework, TraceBuilder& builder);

}  // namespace whyoom::importers::core
