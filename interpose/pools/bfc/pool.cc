#include "interpose/pools/bfc/pool.h"

#include <algorithm>

#include "recorder/devices/driver.h"
#include "recorder/session/definitions.h"

namespace whyoom::interpose::bfc {
namespace {

constexpr int kMostAdoptions = 256;  // each reads the whole heap

uint64_t load_word(uint64_t address) { return __atomic_load_n(reinterpret_cast<uint64_t*>(address), __ATOMIC_RELAXED); }

using recorder::device_holding;  // a framework numbers GPUs in its own way, and may split one into several
using recorder::is_managed;

}  // namespace

uint64_t Pool::counter(uint64_t Counters::* which) const {
  return load_word(reinterpret_cast<uint64_t>(&(reinterpret_cast<const Counters*>(allocator_.counters)->*which)));
}

void Pool::catch_up(Turns::Turn& turn) {
  if (!in_step()) [[unlikely]] {
    live_.clear();
    regions_.clear();
    in_use_ = 0;
    trace_.forget_differences();
    if (adopt_heap()) {
      baseline_ = recorder::baseline_number();
      adoptions_ = 0;
    }
  } else if (turn.shared()) {
    turn.wait_for_others([&] { return counter(&Counters::next_id) == next_id_; });
    next_id_ = counter(&Counters::next_id);
  } else if (baseline_ != 0U) {
    audit(turn);
  }
}

// Records how the allocator differs from the record. Fails while a call that came in before the hook is changing it.
bool Pool::adopt_heap() {
  if (++adoptions_ > kMostAdoptions) give_up();
  if (given_up_) return false;
  const std::optional<HeapMap> map = read_heap_map(OwnMemory(), allocator_);
  if (!map) return false;
  std::vector<uint64_t> gone;
  for (const auto& [address, live] : live_) {
    const auto chunk = std::ranges::lower_bound(map->chunks, address, {}, &Chunk::address);
    if (chunk == map->chunks.end() || chunk->address != address || chunk->id != live.id) gone.push_back(address);
  }
  for (const uint64_t address : gone) record_free(address);
  const recorder::Caller unknown{map->regions.empty() ? 0 : recorder::before_attach_site()};
  set_regions(map->regions, unknown);
  std::vector<Chunk> chunks = map->chunks;
  std::ranges::sort(chunks, {}, &Chunk::id);
  for (const Chunk& chunk : chunks) {
    if (!live_.contains(chunk.address)) add(chunk, unknown, 0);
  }
  next_id_ = map->counters.next_id;
  return true;
}

// The driver layer still shows its regions.
void Pool::give_up() {
  if (given_up_) return;
  record_destruction();
  given_up_ = true;
  framework_.announce_not_followed(kUnknownMembers);
}

void Pool::choose_heap(int device, Memory memory) {
  framework_.announce();
  const Place place = place_of(allocator_.name);
  if (place != Place::kGpu) memory = place == Place::kPinned ? Memory::PINNED : Memory::PAGEABLE;
  const recorder::Pool chosen(place == Place::kGpu ? device : kHost, memory, framework_.name(), allocator_.name);
  if (chosen.heap() == trace_.heap()) return;
  trace_ = chosen;
  trace_.record_policy({allocator_.limit, allocator_.grows, allocator_.garbage_collection, allocator_.partitioned});
}

// A region that has grown in place is recorded again at its new size.
void Pool::set_regions(std::vector<Region> regions, recorder::Caller caller) {
  if (regions_.empty() && !regions.empty()) {
    const uint64_t address = regions.front().address;
    const bool on_gpu = place_of(allocator_.name) == Place::kGpu;
    choose_heap((on_gpu ? device_holding(address) : kHost).value_or(gpu_number_of(allocator_.name)),
                on_gpu && is_managed(address) ? Memory::MANAGED : Memory::DEVICE);
  }
  const auto lacks = [](const std::vector<Region>& sorted, const Region& region) {
    const auto found = std::ranges::lower_bound(sorted, region.address, {}, &Region::address);
    return found == sorted.end() || *found != region;
  };
  for (const Region& region : regions_) {
    if (lacks(regions, region)) trace_.record_segment(EventKind::SEGMENT_FREE, {}, region.address, region.size);
  }
  for (const Region& region : regions) {
    if (lacks(regions_, region)) trace_.record_segment(EventKind::SEGMENT_ALLOC, caller, region.address, region.size);
  }
  regions_ = std::move(regions);
}

void Pool::follow_regions(const recorder::PoolRequest& request) {
  constexpr int kTries = 100;  // a request that has woken up may be changing them
  std::optional<std::vector<Region>> regions;
  for (int tries = 0; !regions && tries < kTries; ++tries) {
    region_table_end_ = load_word(allocator_.tables + sizeof(uint64_t));
    regions = read_regions(OwnMemory(), allocator_);
  }
  if (!regions) return give_up();
  set_regions(std::move(*regions), request.caller);
}

bool Pool::covers(const Chunk& chunk) const {
  const auto after = std::ranges::upper_bound(regions_, chunk.address, {}, &Region::address);
  return after != regions_.begin() && chunk.address + chunk.size <= after[-1].address + after[-1].size;
}

void Pool::add(const Chunk& chunk, recorder::Caller caller, uint32_t tensor) {
  const Live live{chunk.size, chunk.id};
  while (!live_.try_emplace(chunk.address, live).second) record_free(chunk.address);  // its free was not seen
  in_use_ += chunk.size;
  trace_.record(trace_.allocation(caller, chunk.address, chunk.requested, chunk.size, tensor));
}

void Pool::record_allocation(Turns::Turn& turn, const recorder::PoolRequest& request, Chunk chunk) {
  if (!in_step()) return;
  if (turn.shared()) {
    turn.wait_for_others([&] { return chunk.id <= next_id_; });
  } else {
    chunk.id = next_id_;
  }
  next_id_ = std::max(next_id_, chunk.id + 1);
  if (!covers(chunk) || load_word(allocator_.tables + sizeof(uint64_t)) != region_table_end_) [[unlikely]] {
    follow_regions(request);
  }
  if (in_step()) add(chunk, request.caller, recorder::this_thread().tensor_id(chunk.requested));
}

void Pool::record_refusal(Turns::Turn& turn, const recorder::PoolRequest& request, bool harmless) {
  catch_up(turn);
  if (!in_step()) return;
  audit(turn);
  follow_regions(request);
  if (!in_step()) return;
  if (trace_.heap() == 0)
    choose_heap(request.driver_refusal ? request.driver_refusal->device : gpu_number_of(allocator_.name),
                Memory::DEVICE);
  trace_.record_refusal(request, 0, std::max(round_up(request.bytes, kGranule), request.bytes), allocator_.limit,
                        harmless);
}

void Pool::record_free(uint64_t address) {
  const auto live = live_.find(address);
  if (live == live_.end()) return;
  in_use_ -= live->second.size;
  live_.erase(address);  // erasing by iterator would scan for the next entry
  trace_.record_free(address);
}

void Pool::record_destruction() {
  if (!in_step()) return;
  for (const auto& [address, live] : WordMap<Live>(live_)) record_free(address);
  set_regions({}, {});
}

void Pool::audit(const Turns::Turn& turn) {
  if (turn.shared() || !in_step()) return;
  const auto difference = [&] { return static_cast<int64_t>(counter(&Counters::in_use) - in_use_); };
  if (difference() == trace_.allocated_difference() && counter(&Counters::next_id) == next_id_) [[likely]] {
    return;
  }
  // After an attach, calls that were already in the allocator finish unseen.
  if (baseline_ != 0U && adoptions_ < kMostAdoptions) {
    adopt_heap();
    return;
  }
  next_id_ = counter(&Counters::next_id);
  if (trace_.heap() != 0) trace_.audit(difference());
}

}  // namespace whyoom::interpose::bfc
