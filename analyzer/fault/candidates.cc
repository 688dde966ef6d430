#include "analyzer/fault/fault.h"

#include <algorithm>

namespace whyoom {
namespace {

constexpr int64_t kSecondUs = 1'000'000;

struct Life {
  Event birth;
  uint64_t start = 0;  // of virtual memory: where the handle is mapped
  bool freed = false;
  std::optional<Event> death;
};

// Follows only the blocks that hold a pointer.
class Follower {
 public:
  using Owners = std::map<uint16_t, std::shared_ptr<Life>>;  // by heap

  Follower(const Catalog& catalog, const std::vector<FaultPointer>& pointers, std::optional<int64_t> second)
      : catalog_(catalog), pointers_(pointers), second_(second), owners_(pointers.size()) {}

  bool done() const { return done_; }

  void on_event(const Event& event, Position) {
    done_ = second_ && static_cast<int64_t>(event.time) >= *second_ + kSecondUs;
    if (!done_) apply(event);
  }

  void apply(const Event& event) {
    const std::array<uint64_t, 2> key{event.heap, event.address};
    if (event.kind == EventKind::ALLOC) {
      const trace::Memory memory = catalog_.heaps[event.heap].memory();
      if (memory == trace::VIRTUAL) {
        live_[key] = std::make_shared<Life>(Life{event});
      } else if (memory != trace::ARRAY && memory != trace::GRAPH && !inside(event.address, event.size).empty()) {
        place(live_[key] = std::make_shared<Life>(Life{event}), event.address);
      }
    } else if (const auto life = live_.find(key); life != live_.end()) {
      if (event.kind == EventKind::MAP) place(life->second, event.requested);
      if (event.kind != EventKind::FREE) return;
      life->second->freed = true;
      life->second->death = event;
      live_.erase(key);
    }
  }

  // A block that the checkpoint lists again replaces its earlier self. Any other was freed unseen.
  void on_chunk(const TraceChunk& chunk, Position) {
    if (!chunk.checkpoint() || done_) return;
    for (const auto& [key, life] : live_) life->freed = true;
    live_.clear();
    chunk.checkpoint()->for_each([&](const Event& event) {
      apply(event);
      return true;
    });
  }

  const std::vector<Owners>& owners() const { return owners_; }

 private:
  std::span<const FaultPointer> inside(uint64_t start, uint64_t size) const {
    return {std::ranges::lower_bound(pointers_, start, {}, &FaultPointer::address),
            std::ranges::lower_bound(pointers_, std::max(start, start + size), {}, &FaultPointer::address)};
  }

  void place(const std::shared_ptr<Life>& life, uint64_t start) {
    life->start = start;
    for (const FaultPointer& pointer : inside(start, life->birth.size)) {
      owners_[&pointer - pointers_.data()][life->birth.heap] = life;
    }
  }

  const Catalog& catalog_;
  const std::vector<FaultPointer>& pointers_;
  std::optional<int64_t> second_;
  bool done_ = false;
  std::vector<Owners> owners_;  // by pointer
  TupleMap<2, std::shared_ptr<Life>> live_;
};

FaultCandidate describe(const Life& life, const Catalog& catalog, Stacks& stacks, std::optional<int64_t> second) {
  const Event& birth = life.birth;
  FaultCandidate candidate{life.start, birth.requested, catalog.heaps[birth.heap].framework(),
                           catalog.shape(birth.tensor)};
  candidate.allocated_time = birth.time;
  candidate.allocated = stacks.with_source(birth.site);
  candidate.freed = life.freed;
  if (life.death) {
    candidate.freed_time = life.death->time;
    candidate.freed_by = stacks.with_source(life.death->site);
    candidate.order_uncertain = !second || static_cast<int64_t>(life.death->time) >= *second;
  }
  return candidate;
}

}  // namespace

std::vector<FaultCandidate> find_fault_candidates(const TraceStore& store, const std::vector<FaultPointer>& pointers,
                                                  std::optional<int64_t> second) {
  const Catalog& catalog = store.catalog;
  Follower follower(catalog, pointers, second);
  store.walk(follower, store.end.position);

  std::vector<FaultCandidate> candidates;
  std::map<const Life*, size_t> places;
  for (size_t index = 0; index < pointers.size(); ++index) {
    const Follower::Owners& owners = follower.owners()[index];
    const auto in_pool = [&](const auto& owner) { return is_pool(catalog.heaps[owner.first]); };
    for (const auto& owner : owners) {
      const Life& life = *owner.second;
      // The driver's block under a tensor matters only once it has been given back.
      const bool only_backs_tensor = std::ranges::any_of(owners, [&](const auto& other) {
        return in_pool(other) && !in_pool(owner) && !life.freed && other.second->birth.time >= life.birth.time;
      });
      if (only_backs_tensor) continue;
      const auto [place, is_new] = places.try_emplace(&life, candidates.size());
      if (is_new) candidates.push_back(describe(life, catalog, store.stacks(), second));
      candidates[place->second].pointers.push_back(pointers[index]);
    }
  }
  std::ranges::stable_sort(candidates, std::greater(), &FaultCandidate::freed);
  return candidates;
}

}  // namespace whyoom
