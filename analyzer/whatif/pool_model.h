// What the models of both allocators share: segments cut into spans, with the free ones sorted on shelves.
#pragma once

#include <deque>
#include <set>

#include "analyzer/whatif/steps.h"

namespace whyoom {

class PoolModel {
 public:
  virtual ~PoolModel() = default;

  // From now on it breaks ties as the recording did.
  void follow_recording() { follows_ = true; }
  void configure(const PoolConfig& config) { config_ = config; }
  virtual void adopt(const Layout& layout) = 0;
  // The pool may hold `room` bytes in all. Returns the block's address.
  std::optional<uint64_t> allocate(const PoolStep& step, uint64_t bytes, uint64_t room);
  void let_go(uint32_t slot);
  // Does nothing if the pool has already waited for that block.
  void free(uint32_t slot);
  virtual void empty_cache() {}
  virtual void retire(uint32_t /*lane*/) {}
  // The largest request that would be met.
  virtual uint64_t largest_request(uint32_t lane, uint64_t room) const = 0;

  uint64_t reserved() const { return reserved_; }
  uint64_t peak_reserved() const { return peak_reserved_; }
  uint64_t peak_allocated() const { return peak_allocated_; }
  uint64_t retries() const { return retries_; }

  static constexpr uint32_t kPassingSlot = ~uint32_t{0};  // for a block that is freed before the next is asked for

 protected:
  using Id = uint32_t;  // of a span; 0 is none
  enum class State : uint8_t { kFree, kUsed, kWaiting, kUnmapped };

  struct Entry {
    uint64_t size;
    uint64_t age;
    uint64_t address;
    Id id;

    auto operator<=>(const Entry&) const = default;
  };
  using Shelf = std::set<Entry>;

  struct Span {
    uint64_t address = 0;
    uint64_t size = 0;
    uint64_t age = 0;     // of its segment
    uint64_t origin = 0;  // of an expandable range
    uint64_t page = 0;    // 0: the segment is not expandable
    uint64_t idle_since = 0;
    Id before = 0;
    Id after = 0;
    uint32_t shelf = 0;
    State state = State::kFree;
    Shelf::iterator entry;
  };

  // Returns a span that is on no shelf, or 0.
  virtual Id place(const PoolStep& step, uint64_t bytes, uint64_t room) = 0;
  virtual void take_back(Id id) = 0;

  Shelf& shelf(uint32_t index);
  const Shelf& shelf(uint32_t index) const;
  void shelve(Id id);
  void unshelve(Id id) { spare_entries_.push_back(shelves_[spans_[id].shelf].extract(spans_[id].entry)); }
  bool is_whole(Id id) const { return spans_[id].before == 0 && spans_[id].after == 0; }

  // 0 if the pool holds nothing.
  Id any_span() const;
  Id add_span(const Span& span);
  void drop_span(Id id) { idle_ids_.push_back(id); }
  // Leaves the first `size` bytes in `id`, and returns the rest.
  Id cut(Id id, uint64_t size);
  // `id` swallows a neighbour, which is on no shelf.
  void absorb(Id id, Id neighbour);
  void absorb_free_neighbours(Id id);

  // Where the driver puts a segment decides ties. It went where the recording says, or beyond all the others.
  uint64_t address_for(uint64_t recorded, uint64_t size);
  Id add_segment(uint64_t address, uint64_t size, uint32_t shelf);
  void release_segment(Id id);
  void count_growth(uint64_t bytes);
  // Cuts the layout's blocks out of `segments`, which are in the layout's order, and shelves what is left.
  void adopt_blocks(const Layout& layout, const std::vector<Id>& segments);
  void complete_waiting_frees();

  PoolConfig config_;
  bool follows_ = false;
  std::vector<Span> spans_{1};
  std::deque<Shelf> shelves_;
  uint64_t clock_ = 0;  // stamps Span::idle_since
  uint64_t reserved_ = 0;
  uint64_t retries_ = 0;

 private:
  void occupy(uint32_t slot, Id id);
  Id& span_in(uint32_t slot);

  std::vector<Id> idle_ids_;
  std::vector<Shelf::node_type> spare_entries_;  // spares each step an allocation
  std::vector<Id> by_slot_;
  std::set<uint32_t> waiting_;
  uint64_t allocated_ = 0;
  uint64_t peak_allocated_ = 0;
  uint64_t peak_reserved_ = 0;
  uint64_t last_recorded_ = 0;
  int64_t rising_ = 0;  // how much more often the driver's addresses rose than fell
  uint64_t lowest_ = ~uint64_t{0};
  uint64_t highest_ = 0;
};

}  // namespace whyoom
