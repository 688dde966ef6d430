#include "analyzer/whatif/lanes.h"

namespace whyoom {

uint32_t Lanes::number(uint32_t id) {
  if (id == 0) return 0;
  auto [known, added] = by_id_.try_emplace(id);
  if (!added) return known->second;
  const trace::Lane& lane = catalog_.lanes[id];
  const auto next = static_cast<uint32_t>(2 * by_stream_and_pool_.size()) + (is_private(lane) ? kPrivateLane : 0);
  return known.value() =
             by_stream_and_pool_.try_emplace({lane.stream(), lane.pool_high(), lane.pool_low()}, next).first->second;
}

void Lanes::set_region(uint64_t address, uint64_t size) {
  region_begin_ = address;
  region_end_ = address + size;
}

uint32_t Lanes::end_of(const Event& allocation, const PoolConfig& config) {
  if (!config.partitions || config.grows) return 0;
  // Mirrored where need be, so that ordinary blocks have the low numbers.
  const uint64_t begin = config.top_down ? kUnlimited - allocation.address - allocation.size : allocation.address;
  const uint64_t far_end = config.top_down ? kUnlimited - region_begin_ : region_end_;
  const uint64_t frontier = far_blocks_.empty() ? far_end : *far_blocks_.begin();
  const bool padded = begin < frontier && allocation.size > round_up(allocation.requested, 256);
  if (begin + allocation.size < frontier || padded) return 0;
  far_blocks_.insert(far_distances_[allocation.address] = begin);
  return kFarLane;
}

void Lanes::on_free(uint64_t address) {
  if (far_blocks_.empty()) return;
  const auto found = far_distances_.find(address);
  if (found == far_distances_.end()) return;
  far_blocks_.erase(found->second);
  far_distances_.erase(address);
}

}  // namespace whyoom
