#include "interpose/pools/pytorch/baseline.h"

#include <algorithm>
#include <thread>

#include "interpose/pools/pytorch/hooks.h"
#include "interpose/pools/pytorch/lanes.h"
#include "recorder/session/definitions.h"
#include "recorder/session/uncancellable.h"

namespace whyoom::interpose::pytorch {
namespace {

template <class T>
struct Vector {
  T* first;
  T* last;
  T* capacity;

  T* begin() const { return first; }
  T* end() const { return last; }
};

struct BlockInfo {
  uint64_t size;
  uint64_t requested;
  int32_t age;
  bool allocated;
  bool active;  // also while its free waits on a stream
  void* context[2];
};

// Releases add fields in the middle of a SegmentInfo, so it is read from both ends.
struct SegmentStart {
  int8_t device;
  uint64_t address;
  uint64_t size;
  uint64_t requested;
  uint64_t allocated;
  uint64_t active;
  uint64_t stream;
  bool large;
  bool expandable;
};

struct SegmentEnd {
  uint64_t pool[2];
  Vector<const BlockInfo> blocks;
  void* context[2];
};

struct Segment {
  const SegmentStart* start;
  const SegmentEnd* end;
};

// Follows no pointer.
bool is_plausible(const Segment& segment) {
  constexpr uint64_t kLeastBlock = 512;
  const auto [first, last, capacity] = std::bit_cast<std::array<uint64_t, 3>>(segment.end->blocks);
  const SegmentStart& start = *segment.start;
  return start.device >= 0 && start.address != 0 && start.allocated <= start.active && start.active <= start.size &&
         first != 0 && first < last && last <= capacity && capacity - first <= 4 * (last - first) &&
         (last - first) % sizeof(BlockInfo) == 0 && (capacity - first) % sizeof(BlockInfo) == 0 &&
         (last - first) / sizeof(BlockInfo) <= start.size / kLeastBlock + 1;
}

bool adds_up(const Segment& segment) {
  uint64_t size = 0;
  uint64_t allocated = 0;
  for (const BlockInfo& block : segment.end->blocks) {
    size += block.size;
    allocated += block.allocated ? block.size : 0;
  }
  return size == segment.start->size && allocated == segment.start->allocated;
}

std::optional<std::vector<Segment>> split(std::span<const char> bytes) {
  constexpr size_t kLargest = 320;
  for (size_t stride = sizeof(SegmentStart) + sizeof(SegmentEnd); stride <= kLargest; stride += sizeof(void*)) {
    if (bytes.size() % stride != 0) continue;
    std::vector<Segment> segments;
    for (size_t at = 0; at < bytes.size(); at += stride) {
      segments.push_back({reinterpret_cast<const SegmentStart*>(&bytes[at]),
                          reinterpret_cast<const SegmentEnd*>(&bytes[at + stride - sizeof(SegmentEnd)])});
    }
    if (std::ranges::all_of(segments, is_plausible) && std::ranges::all_of(segments, adds_up)) return segments;
  }
  return std::nullopt;
}

void record_blocks(const Segment& segment, Event event) {
  for (const BlockInfo& block : segment.end->blocks) {
    event.kind = EventKind::ALLOC;
    event.requested = block.requested;
    event.size = block.size;
    if (block.active) recorder::record(event);
    if (block.active && !block.allocated) {
      recorder::record({.kind = EventKind::FREE_REQUESTED, .heap = event.heap, .address = event.address});
    }
    event.address += block.size;
  }
}

}  // namespace

// Too large for registers, and so returned as SnapshotInfo is.
struct SnapshotReader::Snapshot {
  const char* first_segment;  // a vector
  const char* last_segment;
  char rest[4096];
};

bool SnapshotReader::bind(const LoadedLibrary& c10_cuda, const VirtualTable& table) {
  // 2.2 has no destructor for the whole, whose first member is all that is large.
  for (const char* name : {"12SnapshotInfoD", "11SegmentInfoESaIS3_EED"}) {
    for (const auto& [function, symbol] : c10_cuda.functions_containing(name)) {
      if (destroy_ == nullptr && symbol.ends_with("Ev"))
        destroy_ = reinterpret_cast<decltype(destroy_)>(const_cast<void*>(function));
    }
  }
  return table.bind(take_, "8snapshotE");
}

std::optional<std::vector<DeviceBaseline>> SnapshotReader::record_snapshot(void* allocator) const {
  // All pools, without their history. Versions that take fewer arguments ignore them.
  Snapshot snapshot = take_(allocator, 0, 0, false);
  const auto destroy = [this](Snapshot* taken) {
    if (destroy_ != nullptr) destroy_(taken);
  };
  const std::unique_ptr<Snapshot, decltype(destroy)> owner(&snapshot, destroy);
  const std::optional<std::vector<Segment>> segments = split({snapshot.first_segment, snapshot.last_segment});
  if (!segments) return std::nullopt;

  std::vector<DeviceBaseline> devices;
  std::vector<Event> growth;
  for (const auto [start, end] : *segments) {
    const size_t device = static_cast<uint8_t>(start->device);
    devices.resize(std::max(devices.size(), device + 1));
    devices[device].allocated += start->allocated;
    devices[device].reserved += start->size;
    recorder::record(
        growth.emplace_back(Event{.kind = start->expandable ? EventKind::SEGMENT_MAP : EventKind::SEGMENT_ALLOC,
                                  .heap = recorder::heap_id(start->device, Memory::DEVICE, kFramework),
                                  .site = recorder::before_attach_site(),
                                  .lane = adopt_lane(start->address, start->size, start->stream, end->pool),
                                  .address = start->address,
                                  .requested = start->size,
                                  .size = start->size}));
  }
  for (size_t index = 0; index < growth.size(); ++index) record_blocks((*segments)[index], growth[index]);
  return devices;
}

}  // namespace whyoom::interpose::pytorch
