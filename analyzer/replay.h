// Applies events, and keeps each device's totals and their peaks.
#pragma once

#include <compare>
#include <map>

#include "analyzer/catalog.h"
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

  const Usage& main() const { return pool.seen ? pool : driver; }
  // What the recorded calls have taken from the card.
  uint64_t tracked() const { return std::max(pool.current.reserved, driver.current.reserved); }
};

class Replay {
 public:
  explicit Replay(const Catalog& catalog) : catalog_(&catalog) {}
  Replay(Replay&&) = default;
  Replay(const Replay&) = delete;

  void apply(const Event& event, Position after);
  void load_checkpoint(const trace::Events& checkpoint, Position position);

  const LiveTable& table() const { return table_; }
  const std::map<int, DeviceUsage>& devices() const { return devices_; }
  const DeviceUsage& device(int ordinal) const;
  // What a heap holds from the card, which its blocks' sizes may understate.
  uint64_t footprint(uint16_t heap) const { return heap < accounts_.size() ? accounts_[heap].footprint : 0; }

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
  enum class Backing { kUnresolved, kSegments, kPages, kBlocks };

  struct Account {
    Backing backing = Backing::kUnresolved;
    Usage* usage = nullptr;
    Usage* second_usage = nullptr;
    uint64_t footprint = 0;
    WordMap<uint32_t> blocks_in_page;
  };

  Account& account_of(uint16_t heap);
  static void count_pages(Account& account, const HeapState& heap, const Event& event);

  const Catalog* catalog_;
  LiveTable table_;
  std::vector<Account> accounts_;
  std::map<int, DeviceUsage> devices_;
  bool loading_ = false;
};

// Replays from the last of `checkpoints` before `position`.
Replay replay_to(const TraceFile& file, const Catalog& catalog, const std::vector<size_t>& checkpoints,
                 Position position);

}  // namespace whyoom
