#include "importers/core/bfc_heaps.h"

#include <algorithm>

namespace whyoom::importers::core {
namespace {

class CoreMemory : public bfc::MemoryReader {
 public:
  CoreMemory(DumpFile& file, std::vector<Extent> extents) : file_(file), extents_(std::move(extents)) {
    std::erase_if(extents_, [](const Extent& extent) { return extent.is_notes; });
    std::ranges::sort(extents_, {}, &Extent::address);
  }

  bool read(uint64_t address, void* out, size_t bytes) const override {
    while (bytes != 0) {
      const auto after = std::ranges::upper_bound(extents_, address, {}, &Extent::address);
      if (after == extents_.begin()) return false;
      const Extent& extent = *std::prev(after);
      const uint64_t inside = address - extent.address;
      const size_t part = inside < extent.size ? std::min(bytes, extent.size - inside) : 0;
      if (part == 0 || file_.read(extent.offset + inside, out, part) != part) return false;
      address += part;
      bytes -= part;
      out = static_cast<char*>(out) + part;
    }
    return true;
  }

 private:
  DumpFile& file_;
  std::vector<Extent> extents_;
};

}  // namespace

std::vector<BfcHeap> read_bfc_heaps(DumpFile& file, std::vector<Extent> extents, const std::set<uint64_t>& bins) {
  // Type names are in library text, which a core leaves out. The search for bins starts this far into an object.
  constexpr uint64_t kBeforeBins = 2 * sizeof(uint64_t);
  const CoreMemory memory(file, std::move(extents));
  std::vector<BfcHeap> heaps;
  for (const uint64_t address : bins) {
    const auto allocator = bfc::read_allocator(memory, address - kBeforeBins);
    auto map = allocator ? bfc::read_heap_map(memory, *allocator) : std::nullopt;
    if (map && !map->regions.empty()) heaps.push_back({*allocator, std::move(*map)});
  }
  std::ranges::sort(heaps, {}, [](const BfcHeap& heap) { return heap.allocator.name; });
  return heaps;
}

void add_bfc_heap(const BfcHeap& heap, const std::string& framework, TraceBuilder& builder) {
  const bfc::Allocator& allocator = heap.allocator;
  const bfc::Place place = bfc::place_of(allocator.name);
  const int device = place == bfc::Place::kGpu ? bfc::gpu_number_of(allocator.name) : kHost;
  const trace::Memory memory = place == bfc::Place::kGpu      ? trace::DEVICE
                               : place == bfc::Place::kPinned ? trace::PINNED
                                                              : trace::PAGEABLE;
  if (device != kHost) builder.add_device(device);
  const uint16_t id = builder.heap(device, memory, framework, allocator.name);
  builder.note(0, [&](trace::Note& note) {
    trace::PoolPolicy& policy = *note.mutable_pool_policy();
    policy.set_heap(id);
    policy.set_limit(allocator.limit);
    if (allocator.grows) policy.set_grows(*allocator.grows);
    if (allocator.garbage_collection) policy.set_garbage_collection(*allocator.garbage_collection);
    policy.set_partitioned(allocator.partitioned);
  });
  for (const auto& [address, size] : heap.map.regions) {
    builder.add({.kind = EventKind::SEGMENT_ALLOC, .heap = id, .address = address, .requested = size, .size = size});
  }
  const uint32_t site = builder.placeholder_site("not recorded");
  for (const bfc::Chunk& chunk : heap.map.chunks) {
    builder.add({.kind = EventKind::ALLOC,
                 .heap = id,
                 .site = site,
                 .address = chunk.address,
                 .requested = chunk.requested,
                 .size = chunk.size});
  }
}

}  // namespace whyoom::importers::core
