#include "importers/snapshot/opening_state.h"

#include <algorithm>
#include <utility>

namespace whyoom::importers::snapshot {
namespace {

class Rewinder {
 public:
  Rewinder(const Contents& contents, const Pool& pool) : contents_(contents), pool_(pool) {}

  std::optional<OpeningState> run() && {
    const auto has = [&](EventKind kind) {
      return std::ranges::any_of(pool_.history, [&](Value record) { return contents_.entry(record).kind == kind; });
    };
    state_.requests_free = !has(EventKind::FREE) && !std::ranges::any_of(pool_.blocks, &ListedBlock::waiting);
    if (!follow_blocks()) return std::nullopt;
    add_untouched_blocks();
    const HeapState segments = undo_segments();
    if (!blocks_fit(segments)) return std::nullopt;
    for (const auto& [address, segment] : segments.segments()) {
      state_.segments.push_back({address, segment.size, segment.lane, segment.expandable});
    }
    return std::move(state_);
  }

 private:
  static constexpr size_t kEarlier = ~size_t{0};

  // A block whose first mention is a free was there from the start.
  bool follow_blocks() {
    for (size_t place = 0; place < pool_.history.size(); ++place) {
      const Entry& entry = contents_.entry(pool_.history[place]);
      if (entry.kind == EventKind::ALLOC) {
        if (!live_.try_emplace(entry.address, place).second) return false;
      } else if (!has_details(entry.kind)) {
        if (live_.try_emplace(entry.address, kEarlier).second) {
          if (!freed_early_.try_emplace(entry.address, state_.blocks.size()).second) return false;
          state_.blocks.push_back({entry.address, entry.size, 0, 0, false});
        }
        if (entry.kind == EventKind::FREE || state_.requests_free) live_.erase(entry.address);
      }
    }
    return true;
  }

  void add_untouched_blocks() {
    std::vector<ListedBlock> untouched;
    for (const ListedBlock& block : pool_.blocks) {
      const auto live = live_.find(block.address);
      if (live == live_.end()) {
        untouched.push_back(block);
      } else if (live->second == kEarlier) {
        ListedBlock& early = state_.blocks[freed_early_[block.address]];
        early = block;
        early.waiting = false;
      } else if (contents_.entry(pool_.history[live->second]).size == block.requested) {
        state_.survivors[block.address] = {live->second, block.size};
      }
    }
    // If the history used its place, a block is younger than the history and not older.
    std::ranges::sort(untouched, {}, &ListedBlock::address);
    for (size_t place = 0; place < pool_.history.size() && !untouched.empty(); ++place) {
      const Entry& entry = contents_.entry(pool_.history[place]);
      if (entry.kind == EventKind::NO_EVENT) continue;
      auto block = std::ranges::partition_point(
          untouched, [&](const ListedBlock& listed) { return listed.address + listed.size <= entry.address; });
      for (; block != untouched.end() && block->address < entry.address + entry.size; ++block) block->requested = 0;
    }
    std::ranges::copy_if(untouched, std::back_inserter(state_.blocks), &ListedBlock::requested);
  }

  bool in_private_pool(uint32_t origin) const {
    return std::ranges::any_of(contents_.store.list(contents_.origins[origin].pool), &Value::count);
  }

  // Here a segment's lane is an origin.
  HeapState undo_segments() {
    HeapState heap;
    const auto apply = [&](EventKind kind, uint64_t address, uint64_t size, uint32_t origin) {
      heap.apply({.kind = kind, .lane = origin, .address = address, .size = size});
    };
    for (const auto& [address, size, origin, expandable] : pool_.segments) {
      apply(expandable ? EventKind::SEGMENT_MAP : EventKind::SEGMENT_ALLOC, address, size, origin);
    }
    for (size_t place = pool_.history.size(); place-- > 0;) {
      const Entry& entry = contents_.entry(pool_.history[place]);
      if (entry.kind == EventKind::SEGMENT_ALLOC || entry.kind == EventKind::SEGMENT_MAP) {
        const Segment* segment = heap.segment_holding(entry.address);
        if (segment != nullptr && in_private_pool(segment->lane)) state_.segment_origins[place] = segment->lane;
        apply(EventKind::SEGMENT_FREE, entry.address, entry.size, 0);
      } else if (entry.kind == EventKind::SEGMENT_FREE) {
        apply(EventKind::SEGMENT_ALLOC, entry.address, entry.size, entry.origin);
      } else if (entry.kind == EventKind::SEGMENT_UNMAP) {
        apply(EventKind::SEGMENT_MAP, entry.address, entry.size, entry.origin);
      }
    }
    return heap;
  }

  bool blocks_fit(const HeapState& segments) {
    std::ranges::sort(state_.blocks, {}, &ListedBlock::address);
    uint64_t end = 0;
    return std::ranges::all_of(state_.blocks, [&](const ListedBlock& block) {
      return std::exchange(end, block.address + block.requested) <= block.address &&
             segments.segment_holding(block.address) != nullptr;
    });
  }

  const Contents& contents_;
  const Pool& pool_;
  OpeningState state_;
  WordMap<size_t> live_;         // where in the history each was allocated
  WordMap<size_t> freed_early_;  // indices into state_.blocks
};

}  // namespace

std::optional<OpeningState> find_opening_state(const Contents& contents, const Pool& pool) {
  return Rewinder(contents, pool).run();
}

}  // namespace whyoom::importers::snapshot
