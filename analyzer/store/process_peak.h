#pragma once

#include <deque>
#include <set>

#include "analyzer/store/replay.h"

namespace whyoom {

// The most that a process asked of each device: its pools' blocks together with the driver's blocks beside them.
//
// A driver block turns out to be a pool's segment only when that segment is recorded, a little later. So changes at
// the driver layer wait in a queue, and are added up once they are too old to be claimed.
class ProcessPeaks {
 public:
  ProcessPeaks(const Catalog& catalog, const Replay& state) : catalog_(catalog), state_(state) {}

  void before_event(const Event& event, Position after) {
    if (!heap(event.heap).is_pool || event.kind > EventKind::FREE_REQUESTED) on_backing(event, after);
  }
  // `live` is what Replay::apply returned.
  void after_event(const Event& event, uint64_t live, Position after) {
    const Heap& found = heap(event.heap);
    if (!found.is_pool || event.kind != EventKind::ALLOC) return;
    if (!found.device->unconfirmed.empty()) [[unlikely]]
      confirm(*found.device);
    Change& last = found.device->changes.back();
    if (live > last.pool) last = {last.block, last.start, last.bytes, last.claimed, live, {after, event.time}};
  }
  void on_checkpoint(Position start);

  // The moment is the main layer's own peak, unless the total was clearly higher at another.
  std::pair<Totals, std::optional<Moment>> result(int ordinal) const;

 private:
  using BlockId = std::pair<uint16_t, uint64_t>;  // heap and address
  struct Change {
    BlockId block;
    uint64_t start = 0;    // of a new block that a pool may claim, else 0
    int64_t bytes = 0;     // added at the driver layer
    bool claimed = false;  // and so not counted
    uint64_t pool = 0;     // the most that the pools' blocks asked for until the next change
    Moment moment;         // of that
  };
  struct Sum {
    uint64_t beside = 0;
    uint64_t peak = 0;
    Moment moment;
    uint64_t pool_peak = 0;
    uint64_t at_pool_peak = 0;

    void add(const Change& change);
  };
  struct Device {
    int ordinal = 0;
    Sum sum;
    std::deque<Change> changes{1};
    std::set<BlockId> claimed;
    uint64_t driver_bytes = 0;        // claimed or not
    std::vector<Change> unconfirmed;  // a checkpoint's newest blocks, which only later events can place
  };
  struct Heap {
    Device* device = nullptr;
    bool is_pool = false;
    bool counts = false;
  };

  const Heap& heap(uint16_t id) {
    return id < heaps_.size() && heaps_[id].device != nullptr ? heaps_[id] : add_heap(id);
  }
  const Heap& add_heap(uint16_t id);
  void on_backing(const Event& event, Position after);
  void push(Device& device, Change change);
  void confirm(Device& device);
  static void claim(Device& device, uint64_t start, uint64_t size);
  bool is_in_segment(int device, uint64_t address) const;

  const Catalog& catalog_;
  const Replay& state_;
  std::vector<Heap> heaps_;
  std::map<int, Device> devices_;
};

}  // namespace whyoom
