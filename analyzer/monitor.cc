#include "analyzer/monitor.h"

#include "analyzer/memory/devices.h"
#include "analyzer/memory/holders.h"
#include "analyzer/phases/watch.h"
#include "analyzer/store/processes.h"

namespace whyoom {
namespace {

// What the device's blocks may grow to, or 0 if that is not known.
uint64_t capacity_of(const DeviceReport& device) {
  const std::optional<int64_t> free = device.ledger.bytes(RowKind::kFree);
  const uint64_t on_card = free ? device.held() + std::max<int64_t>(*free, 0) : 0;
  const uint64_t limit = device.pools.size() == 1 ? device.pools.front().limit : 0;
  return on_card != 0 && limit != 0 ? std::min(on_card, limit) : std::max(on_card, limit);
}

}  // namespace

ProcessNow Monitor::look(bool last) {
  const History& history = follower_.catch_up(last);
  if (!stacks_ || stacks_made_at_ != follower_.restarts()) stacks_ = std::make_unique<Stacks>(*history.catalog);
  stacks_made_at_ = follower_.restarts();

  const Ending& ending = history.ending;
  ProcessNow now{summarise(history),     ending.status || ending.signal || ending.launcher_succeeded || ending.detached,
                 history.last_time,      {},
                 history.refusals.fatal, history.refusals.survived_count,
                 history.lost_events};
  const Moment moment{{history.file->chunk_count(), 0}, history.last_time};
  for (const auto& [ordinal, device] : history.devices) {
    DeviceReport figures = describe_device(history, *stacks_, follower_.state(), ordinal, moment);
    const std::optional<Growth> growth = follower_.growth().growth(ordinal, capacity_of(figures));
    now.devices.push_back({std::move(figures), growth});
  }
  std::ranges::stable_partition(now.devices, [](const DeviceNow& device) { return device.figures.device != kHost; });
  return now;
}

std::vector<Holder> Monitor::holders(int device) {
  return find_holders(follower_.state(), *follower_.history().catalog, *stacks_, device);
}

}  // namespace whyoom
