// Reads the BFC allocator of TensorFlow and XLA out of memory: a running job's, or a core file's. Its members move
// between releases, so they are found by shape, and accepted only if the chunks add up to the allocator's own totals.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace whyoom::bfc {

class MemoryReader {
 public:
  virtual ~MemoryReader() = default;
  // False unless all of it could be read.
  virtual bool read(uint64_t address, void* out, size_t bytes) const = 0;
};

// Every chunk and region is a multiple of this.
inline constexpr uint64_t kGranule = 256;

// `type_name` is as a type_info holds it, such as N3tsl12BFCAllocatorE.
bool is_allocator_type(std::string_view type_name);

// What a pool's name says about it. A GPU's number is the framework's, which need not be CUDA's.
enum class Place : uint8_t { kGpu, kPinned, kPageable };
Place place_of(std::string_view name);
int gpu_number_of(std::string_view name);

// What does not change in an allocator's life. trace.proto's PoolPolicy describes the settings.
struct Allocator {
  std::string name;
  uint64_t limit = 0;
  std::optional<bool> grows;
  std::optional<bool> garbage_collection;
  bool partitioned = false;
  uint64_t tables = 0;    // the address of two vectors: regions, then chunks
  uint64_t counters = 0;  // the address of its Counters
};

// All but the first are what GetStats returns. A job can reset `allocations` and `peak`.
struct Counters {
  uint64_t next_id;
  uint64_t allocations;
  uint64_t in_use;
  uint64_t peak;

  bool operator==(const Counters&) const = default;
};

struct Region {
  uint64_t address;
  uint64_t size;

  bool operator==(const Region&) const = default;
};

struct Chunk {
  uint64_t address;
  uint64_t size;
  uint64_t requested;
  uint64_t id;  // counts from 1 in the order of allocation
};

// In order of address. What no chunk covers is free.
struct HeapMap {
  std::vector<Region> regions;
  std::vector<Chunk> chunks;
  Counters counters;
};

// Each gives nothing if the layout is not recognised, or if the allocator was in the middle of a change.
// `object` is the address of the allocator, whose first word points into its virtual table.
std::optional<Allocator> read_allocator(const MemoryReader& memory, uint64_t object);
std::optional<std::vector<Region>> read_regions(const MemoryReader& memory, const Allocator& allocator);
std::optional<HeapMap> read_heap_map(const MemoryReader& memory, const Allocator& allocator);

}  // namespace whyoom::bfc
