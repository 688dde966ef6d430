// Applies events, and keeps each device's totals and their peaks.
#pragma once

#include <compare>
#include <map>
#include <memory>

#include "analyzer/memory/figures.h"
#include "analyzer/store/catalog.h"
#include "trace_format/heap_account.h"
#include "trace_format/reader.h"

namespace whyoom {

// The state after `events` of the chunk's events.
struct Position {
  size_t chunk = 0;
  uint64_t events = 0;

  auto operator<=>(const Position&) const = default;
};

struct Moment {
  Position position;
  uint64_t time = 0;
};

struct Usage : Figures {
  Position peak_position;
  bool seen = false;
};

struct DeviceUsage {
  Usage pool;
  Usage driver;
  Usage managed;  // on the card only where it has been touched
  Usage imported;
  // Replay::measure_unbacked() updates these two.
  uint64_t unbacked = 0;   // of pools' segments from before an attach
  bool can_unmap = false;  // the whole driver layer is known, and has virtual memory

  Usage& layer(Layer layer);
  const Usage& main() const { return pool.seen ? pool : driver; }
  // The one whose peak stands for the device: managed memory only where there is nothing else.
  const Usage& fullest() const { return main().peak.requested != 0 ? main() : managed; }
  // What the recorded calls have taken from the card.
  uint64_t tracked() const {
    return tracked_bytes(pool.current.reserved, driver.current.reserved, unbacked, can_unmap);
  }
};

class Replay {
 public:
  explicit Replay(const Catalog& catalog) : catalog_(&catalog) {}
  Replay(Replay&&) = default;
  Replay(const Replay&) = delete;

  // Returns what the live blocks of the event's layer and device then ask for.
  uint64_t apply(const Event& event, Position after);
  void load_checkpoint(const Columns& checkpoint, Position position);
  void measure_unbacked();
  // Blocks that an attach found were not allocated while it recorded.
  bool is_baseline(uint32_t site);
  // The checkpoint at `position` was taken at `time`, which its blocks do not show.
  void date_peaks(Position position, uint64_t time);
  // Takes in what a device did before the trace's first event.
  void add_past(const trace::PastUsage& past);

  const LiveTable& table() const { return table_; }
  const std::map<int, DeviceUsage>& devices() const { return devices_; }
  const DeviceUsage& device(int ordinal) const;
  // What a heap holds from the card, which its blocks' sizes may understate.
  uint64_t footprint(uint16_t heap) const {
    const Account* account = find_account(heap);
    return account != nullptr ? account->heap.footprint() : 0;
  }

  // Calls `visit(id, definition, state)` for each heap on `device`.
  template <class Visit>
  void for_each_heap(int device, const Visit& visit) const {
    const std::vector<HeapState>& heaps = table_.heaps();
    for (size_t id = 1; id < heaps.size(); ++id) {
      const trace::Heap& definition = catalog_->heaps[id];
      if (definition.id() == id && definition.device() == device)
        visit(static_cast<uint16_t>(id), definition, heaps[id]);
    }
  }

 private:
  struct Account {
    HeapAccount heap;
    std::array<Usage*, 2> usages;  // the second is mostly null
  };

  const Account* find_account(uint16_t heap) const { return heap < accounts_.size() ? accounts_[heap].get() : nullptr; }
  Account& open_account(uint16_t heap);
  Account& count(const Event& event);

  const Catalog* catalog_;
  LiveTable table_;
  std::vector<std::unique_ptr<Account>> accounts_;
  std::map<int, DeviceUsage> devices_;
  bool backing_changed_ = false;
  WordMap<bool> baseline_sites_;
};

}  // namespace whyoom
