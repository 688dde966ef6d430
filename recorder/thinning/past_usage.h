// The totals, peaks and coarse timeline of the events that are being removed.
#pragma once

#include <optional>
#include <set>
#include <span>

#include "recorder/thinning/kept_moment.h"
#include "trace_format/heap_account.h"
#include "trace_format/note.h"

namespace whyoom::recorder {

class PastUsage {
 public:
  struct Interval {
    uint64_t least_requested = 0;
    uint64_t most_requested = 0;
    uint64_t most_reserved = 0;
  };
  // One layer of one device.
  struct Gauge {
    Totals current;
    uint64_t allocations = 0;
    uint64_t peak_allocated = 0;
    uint64_t peak_requested = 0;
    KeptMoment peak;
    bool peak_is_new = false;  // its readings are those of an earlier peak
    std::vector<Interval> timeline;
  };
  struct Heap {
    int device = 0;
    Memory memory = Memory::DEVICE;
    bool is_pool = false;
  };

  void on_definition(const NoteView& note);
  Heap heap(uint16_t id) const { return id < heaps_.size() ? heaps_[id] : Heap{}; }

  // `after` is the place that follows the event.
  void apply(const Event& event, Place after);
  void load_checkpoint(std::span<const Event> checkpoint, uint64_t offset);
  void advance_to(uint64_t time);

  // These read and write the fields of a Thinned note that describe usage.
  void load_summary(std::string_view thinned);
  void write_summary(Fields& thinned) const;

  const LiveTable& table() const { return table_; }
  uint64_t last_checkpoint() const { return last_checkpoint_; }
  std::map<std::pair<int, Layer>, Gauge>& gauges() { return gauges_; }
  // What the recorded calls hold of `device`.
  uint64_t tracked(int device) const;

 private:
  struct Account {
    HeapAccount heap;
    std::array<Gauge*, 2> gauges;
  };

  void define_heap(std::string_view fields);
  Account& account_of(uint16_t id);
  Gauge& gauge(int device, Layer layer);
  Account& count(const Event& event);
  void measure(Gauge& gauge, Place place, uint64_t time) const;

  std::vector<Heap> heaps_;
  LiveTable table_;
  std::vector<std::optional<Account>> accounts_;
  std::map<std::pair<int, Layer>, Gauge> gauges_;
  std::set<uint64_t> baseline_labels_;
  std::set<uint64_t> baseline_sites_;
  bool missed_driver_blocks_ = false;
  uint64_t last_checkpoint_ = 0;
  uint64_t interval_us_ = 1000;
  size_t intervals_ = 1;
};

}  // namespace whyoom::recorder
