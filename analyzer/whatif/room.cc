#include "analyzer/whatif/room.h"

#include <algorithm>
#include <utility>

namespace whyoom {
namespace {

// Less may be the driver's rounding of the pool's own segments.
constexpr uint64_t kNoticeable = 4 * kMiB;

}  // namespace

Room::Room(const RecordedPool& pool) : catalog_(pool.store->catalog), device_(pool.device), driver_(catalog_) {
  const auto device = pool.store->devices.find(device_);
  if (device == pool.store->devices.end()) return;
  const std::vector<DeviceSample>& samples = device->second.samples;
  const bool any_with_context = std::ranges::any_of(samples, &DeviceSample::has_context);
  for (const DeviceSample& sample : samples) {
    if (sample.has_context || !any_with_context) samples_.push_back(&sample);
  }
  const RefusalAt* failure = pool.failure;
  if (failure == nullptr || failure->refusal.heap() != pool.heap ||
      pool.config(failure->moment.time).limit != kUnlimited)
    return;
  const DeviceSample* last = nullptr;
  for (const DeviceSample* sample : samples_) {
    if (sample->time <= failure->moment.time) last = sample;
  }
  const uint64_t growth = std::min(std::max(failure->refusal.growth(), failure->refusal.requested()), kUnlimited);
  if (last == nullptr || last->free_bytes >= growth + kDriverSlack) guess_ = device->second.usage.pool.peak.reserved;
}

void Room::load_checkpoint(const Columns& checkpoint) {
  driver_.load_checkpoint(checkpoint, {});
  driver_bytes_ = driver_.device(device_).driver.current.reserved;
}

void Room::on_event(const Event& event) {
  const trace::Heap& heap = catalog_.heaps[event.heap];
  if (heap.device() != device_ || !is_driver(heap)) return;
  driver_.apply(event, {});
  driver_bytes_ = driver_.device(device_).driver.current.reserved;
}

uint64_t Room::at(uint64_t time, uint64_t reserved) {
  const uint64_t before = std::exchange(outside_, driver_bytes_ - std::min(driver_bytes_, reserved));
  if (samples_.empty()) return guess_;
  if (outside_ > before) proven_ = 0;
  for (; current_ + 1 < samples_.size() && samples_[current_ + 1]->time <= time; ++current_) proven_ = 0;
  proven_ = std::max(proven_, reserved);
  const uint64_t for_process = std::min(samples_[current_]->free_bytes + samples_[current_]->tracked, kUnlimited);
  return std::max(proven_, std::min(guess_, for_process - std::min(for_process, outside_)));
}

bool Room::others_grew() { return outside_ >= std::exchange(outside_when_asked_, outside_) + kNoticeable; }

}  // namespace whyoom
