#include "analyzer/phases/phases.h"

#include <utility>

#include "analyzer/memory/memory_state.h"
#include "analyzer/phases/loop.h"
#include "analyzer/store/trace_store.h"

namespace whyoom {
namespace {

// A variable that each step assigns keeps its block into the next step, and that is no sign of anything.
constexpr uint64_t kOldAge = 2;
constexpr size_t kMostBursts = 256;
constexpr size_t kMostGradientSizes = 1 << 14;

struct Born {
  uint64_t bytes;
  uint64_t step;
  uint32_t site;
  uint32_t tensor;
  uint32_t place;
  uint32_t backward_mark;
};

struct FollowedHeap {
  bool followed = false;
  bool main = false;
  WordMap<Born> blocks;
};

class Follower {
 public:
  Follower(const Subject& subject, const Loop* loop, Places& places, uint64_t last_allocation)
      : loop_(loop), places_(places), last_allocation_(last_allocation) {
    if (loop != nullptr) clock_.emplace(*loop);
    for (const auto& [id, heap] : subject.store.catalog.heaps.all()) {
      if (id > UINT16_MAX || heap.device() != subject.memory.device || heap.memory() == trace::IMPORTED) continue;
      if (id >= heaps_.size()) heaps_.resize(id + 1);
      heaps_[id].followed = true;
      heaps_[id].main = is_main(subject, is_pool(heap));
    }
  }

  bool done() const { return result_.allocations == last_allocation_; }

  void on_note(const trace::Note& note, Position) {
    if (clock_ && note.has_step()) clock_->begin_run();
  }

  void on_event(const Event& event, Position) {
    if (event.heap >= heaps_.size() || !heaps_[event.heap].followed) return;
    if (event.kind == EventKind::ALLOC) allocate(heaps_[event.heap], event);
    if (event.kind == EventKind::FREE) free(heaps_[event.heap], event.address);
  }

  // Events may be missing before a checkpoint. Blocks that are new in it count as older than the loop.
  void on_chunk(const TraceChunk& chunk, Position) {
    if (!chunk.checkpoint()) return;
    std::vector<WordMap<Born>> earlier(heaps_.size());
    for (size_t id = 0; id < heaps_.size(); ++id) earlier[id].swap(heaps_[id].blocks);
    for (PlaceLife& life : result_.places) catch_up(life).live = 0;
    live_ = 0;
    chunk.checkpoint()->for_each([&](const Event& event) {
      if (event.kind != EventKind::ALLOC || event.heap >= heaps_.size() || !heaps_[event.heap].followed) return true;
      const auto known = earlier[event.heap].find(event.address);
      const bool same = known != earlier[event.heap].end() && known->second.site == event.site &&
                        known->second.bytes == event.requested;
      insert(heaps_[event.heap], event.address, same ? known->second : born(event, places_.find(event.site).place, 0));
      return true;
    });
  }

  Lifetimes finish() && {
    end_burst();
    result_.places.resize(places_.size());
    bool has_weights = false;
    for (uint32_t place = 0; place < result_.places.size(); ++place) {
      PlaceLife& life = catch_up(result_.places[place]);
      life.role = places_[place].role;
      life.in_loop = loop_ != nullptr && loop_->has(place);
      life.met_backward = life.order != 0 && life.order <= seen_by_last_backward_;
      has_weights |= life.role == Role::kWeights && life.live != 0;
    }
    for (size_t id = 0; id < heaps_.size(); ++id) {
      for (const auto& [address, block] : heaps_[id].blocks) {
        result_.blocks.push_back({address, block.bytes, block.step, block.site, block.tensor, block.place,
                                  static_cast<uint16_t>(id), heaps_[id].main});
        if (block.backward_mark != backward_mark_) result_.places[block.place].saved += block.bytes;
        // Prefer a moment outside the backward pass: its temporaries would look like gradients.
        if (places_[block.place].role == Role::kBackward && (!in_backward_ || !has_weights))
          result_.gradient_sizes.insert(block.bytes);
      }
    }
    std::ranges::sort(result_.blocks, {}, [](const AgedBlock& block) { return std::pair(block.heap, block.address); });
    result_.saw_backward = backward_mark_ != 0;
    result_.in_last_step = result_.allocations - step_began_;
    return std::move(result_);
  }

 private:
  uint64_t step() const { return result_.steps.current().number; }
  Born born(const Event& event, uint32_t place, uint64_t in_step) const {
    return {event.requested, in_step, event.site, event.tensor, place, backward_mark_};
  }

  // A place is brought up to date when it is next touched, so that a step costs nothing for those that it leaves alone.
  PlaceLife& catch_up(PlaceLife& life) const {
    if (life.step == step()) return life;
    if (life.largest_now != 0 && life.step != 0) {
      ++life.active_steps;
      life.largest_sum += life.largest_now;
      if (life.largest_now > life.largest_before) {
        ++life.records;
        life.largest_before = life.largest_now;
        life.tensor_before = life.tensor_now;
      }
    }
    life.largest_now = 0;
    if (life.live < life.carried) life.rises = 0;
    if (life.live > life.carried) {
      life.last_rise_step = life.step;
      if (life.rises++ == 0) {
        life.first_rise_step = life.step;
        life.carried_at_first_rise = life.live;
      }
    }
    life.carried = life.live;
    life.step = step();
    return life;
  }

  PlaceLife& life_of(uint32_t place) {
    if (place >= result_.places.size()) result_.places.resize(place + 1);
    return catch_up(result_.places[place]);
  }

  void insert(FollowedHeap& heap, uint64_t address, const Born& block) {
    if (!heap.blocks.try_emplace(address, block).second) {
      free(heap, address);
      heap.blocks.emplace(address, block);
    }
    if (!heap.main) return;
    life_of(block.place).live += block.bytes;
    live_ += block.bytes;
  }

  void allocate(FollowedHeap& heap, const Event& event) {
    const PlacedSite placed = places_.find(event.site);
    const bool is_baseline = Census::is_baseline(event);
    if (!heap.main || is_baseline) return insert(heap, event.address, born(event, placed.place, step()));

    if (burst_bytes_ != 0) end_burst();
    const Place& place = places_[placed.place];
    if (loop_ != nullptr && event.heap == loop_->heap) {
      if (clock_->starts_step(event, placed, place)) {
        if (step() == 0) result_.before_loop = result_.allocations;
        step_began_ = result_.allocations;
        result_.steps.begin_step(event.time, live_);
      }
      ++result_.allocations;
    }
    in_backward_ = place.role == Role::kBackward;
    backward_mark_ += in_backward_;
    if (in_backward_) seen_by_last_backward_ = places_seen_;
    last_place_ = placed.place;

    insert(heap, event.address, born(event, placed.place, step()));
    result_.steps.observe(live_);
    PlaceLife& life = result_.places[placed.place];
    if (life.order == 0) {
      life.order = ++places_seen_;
      life.first_step = step();
      life.first_tensor = event.tensor;
    }
    if (event.requested > life.largest_now) {
      life.largest_now = event.requested;
      life.tensor_now = event.tensor;
    }
  }

  void free(FollowedHeap& heap, uint64_t address) {
    const auto found = heap.blocks.find(address);
    if (found == heap.blocks.end()) return;
    const Born block = found->second;
    heap.blocks.erase(address);
    if (!heap.main) return;

    PlaceLife& life = life_of(block.place);
    life.live -= block.bytes;
    live_ -= block.bytes;
    result_.steps.observe(live_);
    (block.backward_mark != backward_mark_ ? life.saved : life.passing) += block.bytes;
    if (!in_backward_ && places_[block.place].role == Role::kBackward &&
        result_.gradient_sizes.size() < kMostGradientSizes) {
      result_.gradient_sizes.insert(block.bytes);
    }
    if (block.step + kOldAge > step() || block.step == 0) return;
    life.released += block.bytes;
    life.last_release_step = step();
    if (burst_bytes_ == 0) burst_birth_ = block.step;
    burst_spans_steps_ |= block.step != burst_birth_;
    burst_bytes_ += block.bytes;
  }

  void end_burst() {
    const uint64_t bytes = std::exchange(burst_bytes_, 0);
    if (!std::exchange(burst_spans_steps_, false)) return;
    std::vector<Burst>& bursts = result_.bursts;
    if (bursts.size() == kMostBursts) bursts.erase(bursts.begin(), bursts.begin() + kMostBursts / 2);
    bursts.push_back({step(), bytes, last_place_});
  }

  const Loop* loop_;
  Places& places_;
  uint64_t last_allocation_;
  std::optional<StepClock> clock_;
  std::vector<FollowedHeap> heaps_;
  Lifetimes result_;
  uint64_t live_ = 0;
  uint64_t step_began_ = 0;
  uint64_t places_seen_ = 0;
  uint64_t seen_by_last_backward_ = 0;
  uint32_t last_place_ = 0;
  uint32_t backward_mark_ = 0;  // changes with every allocation of a backward pass
  bool in_backward_ = false;
  uint64_t burst_bytes_ = 0;
  uint64_t burst_birth_ = 0;
  bool burst_spans_steps_ = false;
};

}  // namespace

bool is_main(const Subject& subject, bool of_pool) {
  return subject.memory.pool ? of_pool : !of_pool && !subject.store.coverage.pool_hidden;
}

Lifetimes follow_blocks(const Subject& subject, const Loop* loop, Places& places, bool at_failure) {
  const bool to_loop_end = loop != nullptr && !at_failure;
  Follower follower(subject, loop, places, to_loop_end ? loop->end : UINT64_MAX);
  subject.store.walk(follower, to_loop_end ? TraceStore::kEnd : subject.moment.position);
  return std::move(follower).finish();
}

}  // namespace whyoom
