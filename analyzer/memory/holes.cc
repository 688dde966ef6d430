#include "analyzer/memory/memory_state.h"

#include <algorithm>
#include <span>
#include "analyzer/memory/unmapped.h"
#include "analyzer/store/trace_store.h"

namespace whyoom {
namespace {

constexpr size_t kSegmentsListed = 64;
constexpr size_t kBlocksListed = 8;

using PlacedBlock = std::pair<uint64_t, Block>;

struct Hole {
  uint64_t bytes;
  const PlacedBlock* before;
  const PlacedBlock* after;
};

std::vector<Hole> find_holes(uint64_t begin, uint64_t end, std::span<const PlacedBlock> blocks) {
  std::vector<Hole> holes;
  const PlacedBlock* before = nullptr;
  for (const PlacedBlock& placed : blocks) {
    if (placed.first > begin) holes.push_back({placed.first - begin, before, &placed});
    begin = std::max(begin, placed.first + placed.second.size);
    before = &placed;
  }
  if (end > begin) holes.push_back({end - begin, before, nullptr});
  return holes;
}

class HoleCounter {
 public:
  HoleCounter(const Catalog& catalog, Stacks& stacks) : catalog_(catalog), stacks_(stacks) {}

  void add_heap(uint16_t id, const HeapState& heap, const UnmappedRanges& unmapped) {
    std::vector<PlacedBlock> blocks(heap.blocks().begin(), heap.blocks().end());
    std::ranges::sort(blocks, {}, &PlacedBlock::first);
    std::vector<uint32_t> sites;
    sites.reserve(blocks.size());
    for (const auto& [address, block] : blocks) sites.push_back(block.site);
    stacks_.prepare(sites);
    for (const auto& [address, segment] : heap.segments()) {
      if (unmapped.bytes_in(id, address, segment.size) == segment.size) continue;
      const auto first = std::ranges::lower_bound(blocks, address, {}, &PlacedBlock::first);
      const auto last = std::ranges::lower_bound(blocks, address + segment.size, {}, &PlacedBlock::first);
      add_segment(address, segment, {first, last});
    }
  }

  Fragmentation finish() && {
    std::ranges::stable_sort(result_.segments, std::greater(), &SegmentView::hole_bytes);
    if (result_.segments.size() > kSegmentsListed) result_.segments.resize(kSegmentsListed);
    for (auto& [key, pin] : pins_) result_.pins.push_back(std::move(pin));
    // Of the lines beside the same holes, the one that holds least is the cheapest to move.
    std::ranges::stable_sort(result_.pins, {}, [](const Pin& pin) { return std::pair(~pin.hole_bytes, pin.bytes); });
    return std::move(result_);
  }

 private:
  void add_segment(uint64_t address, const Segment& segment, std::span<const PlacedBlock> blocks) {
    const trace::Lane& lane = catalog_.lanes[segment.lane];
    SegmentView view{address,
                     segment.size,
                     0,
                     0,
                     lane.stream(),
                     {lane.pool_high(), lane.pool_low()},
                     segment.expandable,
                     blocks.size(),
                     {}};
    const PlacedBlock* counted = nullptr;
    for (const Hole& hole : find_holes(address, address + segment.size, blocks)) {
      view.hole_bytes += hole.bytes;
      view.largest_hole = std::max(view.largest_hole, hole.bytes);
      ++result_.hole_count;
      add_pins(hole, counted);
      counted = hole.after;
    }
    ++result_.segment_count;
    result_.expandable |= segment.expandable;
    result_.hole_bytes += view.hole_bytes;
    result_.largest_hole = std::max(result_.largest_hole, view.largest_hole);
    uint64_t& largest_in_lane = result_.largest_hole_by_lane[segment.lane];
    largest_in_lane = std::max(largest_in_lane, view.largest_hole);
    if (view.hole_bytes == 0) return;

    std::vector<PlacedBlock> largest(std::min(blocks.size(), kBlocksListed));
    std::ranges::partial_sort_copy(blocks, largest, [](const PlacedBlock& a, const PlacedBlock& b) {
      return std::pair(b.second.size, a.first) < std::pair(a.second.size, b.first);
    });
    for (const auto& [start, block] : largest)
      view.blocks.push_back({start, block.size, block.waiting, line_of(block)});
    result_.segments.push_back(std::move(view));
  }

  void add_pins(const Hole& hole, const PlacedBlock* already_counted) {
    const Pin* charged = nullptr;
    for (const PlacedBlock* placed : {hole.before, hole.after}) {
      if (placed == nullptr) continue;
      Pin& pin = pins_[line_key(stacks_[placed->second.site])];
      if (pin.count == 0) pin.frame = line_of(placed->second);
      if (&pin != charged) pin.hole_bytes += hole.bytes;
      charged = &pin;
      if (placed == already_counted) continue;
      pin.bytes += placed->second.size;
      ++pin.count;
    }
  }

  std::optional<Frame> line_of(const Block& block) { return stacks_.line_with_source(block.site); }

  const Catalog& catalog_;
  Stacks& stacks_;
  Fragmentation result_;
  std::map<LineKey, Pin> pins_;
};

}  // namespace

std::optional<Fragmentation> measure_fragmentation(const TraceStore& store, const Replay& state, int device,
                                                   std::string_view framework) {
  std::optional<HoleCounter> counter;
  const UnmappedRanges unmapped(state, device);
  state.for_each_heap(device, [&](uint16_t id, const trace::Heap& definition, const HeapState& heap) {
    if (heap.segments().empty() || (!framework.empty() && definition.framework() != framework)) return;
    if (!counter) counter.emplace(store.catalog, store.stacks());
    counter->add_heap(id, heap, unmapped);
  });
  return counter ? std::optional(std::move(*counter).finish()) : std::nullopt;
}

}  // namespace whyoom
