#include "trace_format/bfc_layout.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>

namespace whyoom::bfc {
namespace {

constexpr uint64_t kWord = sizeof(uint64_t);
constexpr uint64_t kNone = ~uint64_t{0};  // as a chunk's handle, or as the id of a free chunk
constexpr uint64_t kBins = 21;

template <class T = uint64_t>
std::optional<T> read(const MemoryReader& memory, uint64_t address) {
  T value;
  return memory.read(address, &value, sizeof value) ? std::optional(value) : std::nullopt;
}

// The same in libstdc++ and libc++.
struct Vector {
  uint64_t begin;
  uint64_t end;
  uint64_t capacity;

  uint64_t bytes() const { return end - begin; }
  bool holds_at_most(uint64_t most_bytes) const {
    return begin <= end && end <= capacity && (begin != 0 || capacity == 0) && bytes() <= most_bytes;
  }
};

struct Bins {
  uint64_t begin;
  uint64_t end;
};

// Each bin starts with its size, which doubles from one to the next.
std::optional<Bins> find_bins(const MemoryReader& memory, uint64_t object) {
  constexpr uint64_t kFurthest = 512;
  constexpr uint64_t kLargestBin = 128;
  for (uint64_t begin = object + 2 * kWord; begin < object + kFurthest; begin += kWord) {
    if (read(memory, begin) != kGranule) continue;
    for (uint64_t stride = 2 * kWord; stride <= kLargestBin; stride += kWord) {
      uint64_t bin = 1;
      while (bin < kBins && read(memory, begin + bin * stride) == kGranule << bin) ++bin;
      if (bin == kBins) return Bins{begin, begin + kBins * stride};
    }
  }
  return std::nullopt;
}

// A std::string of libstdc++, with either ABI, or of libc++. Empty unless it holds a printable name.
std::string read_name(const MemoryReader& memory, uint64_t address) {
  constexpr uint64_t kLongest = 128;
  const auto words = read<std::array<uint64_t, 3>>(memory, address);
  if (!words) return {};
  const auto [first, second, third] = *words;
  const std::array<std::array<uint64_t, 2>, 4> places{{{first, second},
                                                       {first, read(memory, first - 3 * kWord).value_or(0)},
                                                       {third, first % 2 == 1 ? second : 0},
                                                       {address + 1, first % 2 == 0 ? first % 256 / 2 : 0}}};
  for (const auto& [data, length] : places) {
    if (length < 3 || length > kLongest) continue;
    std::string text(length + 1, ' ');
    if (!memory.read(data, text.data(), text.size()) || text.back() != 0) continue;
    text.pop_back();
    if (std::ranges::all_of(text, [](char letter) { return letter >= ' ' && letter <= '~'; })) return text;
  }
  return {};
}

// The settings lie between the bins and the name. Before TensorFlow 2.9 only the next region's size is kept there.
bool read_settings(const MemoryReader& memory, uint64_t address, uint64_t name_address, Allocator& allocator) {
  if (name_address - address == 4 * kWord) {
    const uint64_t next_region = read(memory, address).value_or(0);
    const bool has_regions = read(memory, address + kWord) != 0;
    if (next_region < allocator.limit) {
      allocator.grows = true;
    } else if (!has_regions || !std::has_single_bit(next_region)) {
      allocator.grows = false;
    }
    return true;
  }
  const auto flags = read<std::array<uint8_t, 2 * kWord + 1>>(memory, address);
  if (!flags || ((*flags)[0] | (*flags)[1] | (*flags)[2]) > 1) return false;
  allocator.grows = (*flags)[0] != 0;
  allocator.garbage_collection = (*flags)[2] != 0;
  allocator.partitioned = flags->back() == 1;  // without that setting, this is the low byte of a size
  return true;
}

// After the tables come one or two handles, the counters, the largest request, perhaps a flag, and the limit again.
bool find_tables(const MemoryReader& memory, const Bins& bins, uint64_t name_address, Allocator& allocator) {
  constexpr uint64_t kFurthest = 512;
  const auto limits = read<std::array<uint64_t, 4>>(memory, bins.begin - 4 * kWord);  // one of these is the limit
  for (uint64_t tables = name_address; limits && tables < name_address + kFurthest; tables += kWord) {
    for (const uint64_t handles : {1, 2}) {
      allocator.tables = tables;
      allocator.counters = tables + 2 * sizeof(Vector) + handles * kWord;
      const auto again = read<std::array<uint64_t, 2>>(memory, allocator.counters + sizeof(Counters) + kWord);
      if (!again) return false;
      const auto* limit = std::ranges::find_if(
          *again, [&](uint64_t word) { return word >= kGranule && std::ranges::count(*limits, word) != 0; });
      if (limit == again->end()) continue;
      // Tables that were never used are all zeros, and only the handle after them shows where they end.
      const bool unused = read(memory, tables + sizeof(Vector)) == 0;
      if (unused && read(memory, tables + 2 * sizeof(Vector)) != kNone) continue;
      allocator.limit = *limit;
      if (read_heap_map(memory, allocator)) return true;
    }
  }
  return false;
}

struct RegionStart {
  Region region;
  uint64_t first_chunk;
};

// A record holds the region's start, size and end, and then a pointer to the handles of its chunks.
std::optional<std::vector<RegionStart>> walk_regions(const MemoryReader& memory, const Vector& table, uint64_t stride) {
  std::vector<RegionStart> starts;
  for (uint64_t at = table.begin; at < table.end; at += stride) {
    const auto words = read<std::array<uint64_t, 4>>(memory, at);
    if (!words) return std::nullopt;
    const auto [address, size, end, handles] = *words;
    if (size == 0 || size % kGranule != 0 || end <= address || end - address != size) return std::nullopt;
    if (!starts.empty() && address < starts.back().region.address + starts.back().region.size) return std::nullopt;
    auto first_chunk = read(memory, handles);
    if (!first_chunk && stride > sizeof *words)
      first_chunk = read(memory, read(memory, at + sizeof *words).value_or(0));
    if (!first_chunk) return std::nullopt;
    starts.push_back({{address, size}, *first_chunk});
  }
  return starts;
}

std::optional<std::vector<RegionStart>> read_region_starts(const MemoryReader& memory, uint64_t tables) {
  constexpr uint64_t kMostBytes = 1 << 20;
  const auto table = read<Vector>(memory, tables);
  if (!table || !table->holds_at_most(kMostBytes)) return std::nullopt;
  for (uint64_t stride = 4 * kWord; stride < 12 * kWord; stride += kWord) {
    if (auto starts = table->bytes() % stride == 0 ? walk_regions(memory, *table, stride) : std::nullopt) return starts;
  }
  return std::nullopt;
}

// The chunks in use, if records of `stride` bytes tile every region.
std::optional<std::vector<Chunk>> walk_chunks(const MemoryReader& memory, const std::vector<RegionStart>& starts,
                                              const Vector& table, uint64_t stride) {
  struct Record {
    uint64_t size, requested, id, address, previous, next;
  };
  std::vector<Chunk> chunks;
  for (const auto& [region, first_chunk] : starts) {
    const uint64_t end = region.address + region.size;
    uint64_t handle = first_chunk;
    for (uint64_t address = region.address; address != end;) {
      if (handle >= table.bytes() / stride) return std::nullopt;
      const auto chunk = read<Record>(memory, table.begin + handle * stride);
      if (!chunk || chunk->address != address || chunk->size == 0 || chunk->size > end - address) return std::nullopt;
      if (chunk->id != kNone) {
        if (chunk->requested > chunk->size) return std::nullopt;
        chunks.push_back({address, chunk->size, chunk->requested, chunk->id});
      }
      address += chunk->size;
      handle = chunk->next;
    }
  }
  return chunks;
}

}  // namespace

bool is_allocator_type(std::string_view type_name) {
  return (type_name.starts_with("N3tsl") || type_name.starts_with("N10tensorflow")) &&
         type_name.ends_with("BFCAllocatorE");
}

Place place_of(std::string_view name) {
  if (name.find("host") != std::string_view::npos) return Place::kPinned;
  return name.find("cpu") != std::string_view::npos ? Place::kPageable : Place::kGpu;
}

int gpu_number_of(std::string_view name) {
  int number = 0;
  name.remove_prefix(std::min(name.find_first_of("0123456789"), name.size()));
  std::from_chars(name.begin(), name.end(), number);
  return number;
}

std::optional<Allocator> read_allocator(const MemoryReader& memory, uint64_t object) {
  const std::optional<Bins> bins = find_bins(memory, object);
  if (!bins) return std::nullopt;
  for (uint64_t name_address = bins->end + 4 * kWord; name_address <= bins->end + 32 * kWord; name_address += kWord) {
    Allocator allocator;
    allocator.name = read_name(memory, name_address);
    const uint64_t region_source = read(memory, name_address - kWord).value_or(0);
    if (allocator.name.empty() || !read(memory, region_source)) continue;
    const bool known = find_tables(memory, *bins, name_address, allocator) &&
                       read_settings(memory, bins->end, name_address, allocator);
    return known ? std::optional(allocator) : std::nullopt;
  }
  return std::nullopt;
}

std::optional<std::vector<Region>> read_regions(const MemoryReader& memory, const Allocator& allocator) {
  const auto starts = read_region_starts(memory, allocator.tables);
  if (!starts) return std::nullopt;
  std::vector<Region> regions;
  for (const RegionStart& start : *starts) regions.push_back(start.region);
  return regions;
}

std::optional<HeapMap> read_heap_map(const MemoryReader& memory, const Allocator& allocator) {
  constexpr uint64_t kMostBytes = uint64_t{1} << 32;
  constexpr uint64_t kSmallestRecord = 7 * kWord;
  constexpr uint64_t kLargestRecord = 32 * kWord;
  const auto counters = read<Counters>(memory, allocator.counters);
  const auto starts = read_region_starts(memory, allocator.tables);
  const auto table = read<Vector>(memory, allocator.tables + sizeof(Vector));
  if (!counters || !starts || !table || !table->holds_at_most(kMostBytes)) return std::nullopt;
  if (counters->allocations >= counters->next_id || counters->next_id == kNone) return std::nullopt;
  for (uint64_t stride = kSmallestRecord; stride <= kLargestRecord; stride += kWord) {
    auto chunks = table->bytes() % stride == 0 ? walk_chunks(memory, *starts, *table, stride) : std::nullopt;
    if (!chunks) continue;
    uint64_t in_use = 0;
    for (const Chunk& chunk : *chunks) in_use += chunk.size;
    if (in_use != counters->in_use || read<Counters>(memory, allocator.counters) != counters) return std::nullopt;
    HeapMap map{{}, std::move(*chunks), *counters};
    for (const RegionStart& start : *starts) map.regions.push_back(start.region);
    return map;
  }
  return std::nullopt;
}

}  // namespace whyoom::bfc
