#include "analyzer/store/replay.h"

#include <algorithm>
#include <utility>

namespace whyoom {
namespace {

void raise_peaks(Usage& usage, Position position, uint64_t time) {
  usage.seen = true;
  usage.peak.allocated = std::max(usage.peak.allocated, usage.current.allocated);
  usage.peak.reserved = std::max(usage.peak.reserved, usage.current.reserved);
  if (usage.current.requested > usage.peak.requested) {
    usage.peak.requested = usage.current.requested;
    usage.peak_position = position;
    usage.peak_time = time;
  }
}

std::array<Usage*, 4> layers_of(DeviceUsage& device) {
  return {&device.pool, &device.driver, &device.managed, &device.imported};
}

}  // namespace

Usage& DeviceUsage::layer(Layer layer) { return *layers_of(*this).at(static_cast<size_t>(layer)); }

Replay::Account& Replay::open_account(uint16_t heap) {
  const trace::Heap& definition = catalog_->heaps[heap];
  if (heap == 0 || definition.id() != heap) throw AnalysisError("error.undefined_heap");
  DeviceUsage& device = devices_[definition.device()];
  const HeapAccount opened(static_cast<Memory>(definition.memory()), is_pool(definition));
  if (heap >= accounts_.size()) accounts_.resize(heap + 1);
  accounts_[heap] = std::make_unique<Account>(
      Account{opened, {&device.layer(opened.layer()), opened.also_driver() ? &device.driver : nullptr}});
  return *accounts_[heap];
}

inline Replay::Account& Replay::count(const Event& event) {
  Account& account = find_account(event.heap) != nullptr ? *accounts_[event.heap] : open_account(event.heap);
  const Totals change = account.heap.apply(table_[event.heap], event);
  backing_changed_ |= change.reserved != 0 || event.kind == EventKind::MAP;
  account.usages[0]->current += change;
  if (account.usages[1] != nullptr) account.usages[1]->current += change;
  return account;
}

bool Replay::is_baseline(uint32_t site) {
  auto [entry, added] = baseline_sites_.try_emplace(site);
  if (added) entry.value() = !catalog_->labels[catalog_->sites[site].label()].placeholder().empty();
  return entry->second;
}

uint64_t Replay::apply(const Event& event, Position after) {
  const Account& account = count(event);
  const uint64_t live = account.usages[0]->current.requested;
  if (!has_details(event.kind)) return live;
  const bool is_new = event.kind == EventKind::ALLOC && (catalog_->labels.all().empty() || !is_baseline(event.site));
  for (Usage* usage : account.usages) {
    if (usage == nullptr) break;
    raise_peaks(*usage, after, event.time);
    usage->allocations += is_new;
  }
  return live;
}

void Replay::load_checkpoint(const Columns& checkpoint, Position position) {
  table_.clear();
  accounts_.clear();
  backing_changed_ = true;
  for (auto& [ordinal, device] : devices_) {
    for (Usage* usage : layers_of(device)) usage->current = {};
  }
  uint64_t time = 0;
  checkpoint.for_each([&](const Event& event) {
    count(event);
    time = std::max(time, event.time);
    return true;
  });
  for (const std::unique_ptr<Account>& account : accounts_) {
    if (!account) continue;
    for (Usage* usage : account->usages) {
      if (usage != nullptr) raise_peaks(*usage, position, time);
    }
  }
}

void Replay::measure_unbacked() {
  if (!catalog_->process.missed_driver_blocks()) {
    for (const auto& [id, heap] : catalog_->heaps.all()) {
      const auto device = heap.memory() == trace::VIRTUAL ? devices_.find(heap.device()) : devices_.end();
      if (device != devices_.end() && device->first != kHost) device->second.can_unmap = true;
    }
    return;
  }
  if (!std::exchange(backing_changed_, false)) return;
  for (auto& [ordinal, device] : devices_) {
    std::map<Layer, std::vector<const HeapState*>> layers;
    for_each_heap(ordinal, [&](uint16_t id, const trace::Heap&, const HeapState& heap) {
      if (const Account* account = find_account(id)) layers[account->heap.layer()].push_back(&heap);
    });
    device.unbacked = unbacked_bytes(layers[Layer::POOL_LAYER], layers[Layer::DRIVER_LAYER]);
  }
}

void Replay::date_peaks(Position position, uint64_t time) {
  for (auto& [ordinal, device] : devices_) {
    for (Usage* usage : layers_of(device)) {
      if (usage->peak.requested != 0 && usage->peak_position == position) usage->peak_time = time;
    }
  }
}

void Replay::add_past(const trace::PastUsage& past) {
  if (!trace::Layer_IsValid(past.layer())) return;
  Usage& usage = devices_[past.device()].layer(static_cast<Layer>(past.layer()));
  usage.allocations += past.allocations();
  usage.peak.allocated = std::max(usage.peak.allocated, past.peak_allocated());
  for (const uint64_t reserved : past.most_reserved()) usage.peak.reserved = std::max(usage.peak.reserved, reserved);
  usage.seen |= usage.allocations != 0 || usage.peak.reserved != 0;
}

const DeviceUsage& Replay::device(int ordinal) const {
  static const DeviceUsage unused;
  const auto found = devices_.find(ordinal);
  return found != devices_.end() ? found->second : unused;
}

}  // namespace whyoom
