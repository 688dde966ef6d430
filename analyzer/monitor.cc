#include "analyzer/monitor.h"

#include <algorithm>

#include "analyzer/explain/rules/rules.h"
#include "analyzer/store/processes.h"

namespace whyoom {

// The rule takes a pass over the events, so on a long trace it runs again only once that has grown by an eighth.
std::optional<Growth> Monitor::growth(const Subject& subject, bool last) {
  constexpr uint64_t kShortTrace = 200'000;
  Measured& measured = measured_[subject.memory.device];
  if (last || store_->events < kShortTrace || store_->events > measured.events + measured.events / 8) {
    const Report running;
    measured = {store_->events, store_->last_time,
                rules::leak(Facts(subject, running)).and_then([](const Finding& leak) { return leak.growth; })};
  }
  std::optional<Growth> growth = measured.growth;
  if (growth && growth->steps_left && growth->step_us != 0)
    growth->steps_left = less(*growth->steps_left, (store_->last_time - measured.time) / growth->step_us);
  return growth;
}

ProcessNow Monitor::look(bool last) {
  // The job has thinned its trace, which is now another file.
  if (store_->file->replaced()) *this = Monitor(std::filesystem::path(store_->file->path()));
  store_->catch_up(last);
  const TraceStore& store = *store_;
  const Ending& ending = store.ending;
  ProcessNow now{
      summarise(store),          ending.status || ending.signal || ending.launcher_succeeded || ending.detached,
      store.last_time,           {},
      store.refusals.failure,    store.refusals.survived_count,
      store.coverage.lost_events};
  const Moment moment{TraceStore::kEnd, store.last_time};
  for (const auto& [ordinal, device] : store.devices) {
    const MemoryState memory = describe_device(store, store.latest_state(), ordinal, moment);
    now.devices.push_back({memory, growth({store, moment, store.latest_state(), memory, {}}, last)});
  }
  std::ranges::stable_partition(now.devices, [](const DeviceNow& device) { return device.figures.device != kHost; });
  return now;
}

}  // namespace whyoom
