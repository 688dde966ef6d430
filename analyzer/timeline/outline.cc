#include "analyzer/timeline/outline.h"

#include <algorithm>

#include "analyzer/store/processes.h"
#include "analyzer/store/trace_store.h"

namespace whyoom {
namespace {

constexpr size_t kFewestColumns = 64;

class Outliner {
 public:
  Outliner(const Investigation& source, const HeapRoles& roles, Lines& lines, const TimelineOptions& options)
      : store_(*source.store), roles_(roles), lines_(lines), replay_(store_.catalog) {
    for (const int ordinal : roles.ordinals()) {
      const DeviceUsage& whole_run = store_.devices.at(ordinal).usage;
      const std::optional<RefusalAt>& failure = store_.refusals.failure;
      const Downsampler::Extent run{
          store_.last_time,
          store_.events,
          {whole_run.fullest().peak_time, failure ? failure->moment.time : store_.end.time},
      };
      const size_t sharing = ordinal == source.report.device ? 1 : std::max<size_t>(roles.ordinals().size() - 1, 2);
      Device& device = devices_.emplace_back(
          Device{main_layer(whole_run),
                 {run, std::max(options.columns / sharing, kFewestColumns), Downsampler::Keep::kOutline},
                 {run, options.still_columns / sharing, Downsampler::Keep::kExtremes}});
      device.found.timeline.device = ordinal;
      device.found.timeline.pooled = device.layer == &DeviceUsage::pool;
    }
  }

  void on_chunk(const TraceChunk& chunk, Position start) {
    result_.events_before_chunk.push_back(events_);
    itemised_ = start.chunk >= store_.first_whole_chunk();
    if (!chunk.checkpoint() || !itemised_) return;
    replay_.load_checkpoint(*chunk.checkpoint(), start);
    if (start.chunk == store_.first_whole_chunk() && store_.thinned) clock_ = store_.thinned->since.time;
    for (Device& device : devices_) {
      for (LineUse& line : device.found.lines) line.bytes = 0;
    }
    for_each_held(replay_, roles_, [&](int device, const Block& block) {
      count(devices_[device], block, static_cast<int64_t>(block.requested));
    });
    for (Device& device : devices_) offer(device, start);
  }

  void on_event(const Event& event, Position after) {
    advance(event.time);
    ++events_;
    const HeapRoles::Role& role = roles_[event.heap];
    if (role.main) {
      for_each_held_change(replay_, event,
                           [&](const Block& block, int64_t bytes) { count(devices_[role.device], block, bytes); });
    }
    replay_.apply(event, after);
    if (role.device >= 0) offer(devices_[role.device], after);
  }

  void on_note(const trace::Note& note, Position at) {
    // As in the first pass, a definition does not move the clock.
    if (Catalog().add(note)) return;
    if (itemised_) advance(note.time());
    if (note.has_sample() && itemised_) on_sample(note.sample(), at);
    if (note.has_refusal() && !note.refusal().inside_pool()) on_refusal(note.refusal(), {at, note.time()});
  }

  Outline finish() && {
    for (Device& device : devices_) {
      device.found.timeline.levels = std::move(device.outline).finish();
      device.found.stills = std::move(device.stills).finish();
      result_.devices.push_back(std::move(device.found));
    }
    return std::move(result_);
  }

 private:
  struct Device {
    UsageLayer layer;
    Downsampler outline;
    Downsampler stills;
    const DeviceUsage* usage = nullptr;
    uint64_t untracked = 0;
    Level now = {};
    bool changed = false;  // since the clock last moved
    size_t refusal_column = 0;
    DeviceOutline found = {};
  };

  // A time names only the last of the states within its microsecond, so only those can be stills.
  void advance(uint64_t time) {
    if (time <= clock_) return;
    clock_ = time;
    for (Device* device : changed_) {
      device->stills.offer(device->now);
      device->changed = false;
    }
    changed_.clear();
  }

  void count(Device& device, const Block& block, int64_t bytes) {
    const uint32_t index = lines_.of(block.site);
    if (index >= device.found.lines.size()) device.found.lines.resize(index + 1);
    LineUse& line = device.found.lines[index];
    line.bytes += bytes;
    line.peak = std::max(line.peak, line.bytes);
    if (bytes < 0) line.freed -= bytes;
  }

  void offer(Device& device, Position at) {
    const int ordinal = device.found.timeline.device;
    replay_.measure_unbacked();
    if (device.usage == nullptr && replay_.devices().contains(ordinal)) device.usage = &replay_.device(ordinal);
    const DeviceUsage& usage = device.usage != nullptr ? *device.usage : replay_.device(ordinal);
    const Totals& totals = (usage.*device.layer).current;
    device.now = {{at, clock_},    events_,         totals.requested,
                  totals.reserved, usage.tracked(), usage.tracked() + device.untracked};
    device.outline.offer(device.now);
    if (!std::exchange(device.changed, true)) changed_.push_back(&device);
  }

  void on_sample(const trace::Sample& sample, Position at) {
    const int index = roles_.index_of(sample.device());
    const auto card = store_.catalog.devices.find(sample.device());
    if (index < 0 || !sample.settled() || card == store_.catalog.devices.end()) return;
    const uint64_t total = card->second.total_bytes();
    const uint64_t explained = sample.free_bytes() + replay_.device(sample.device()).tracked();
    Device& device = devices_[index];
    device.found.timeline.sampled |= total != 0;
    const uint64_t untracked = total - std::min(total, explained);
    if (std::exchange(device.untracked, untracked) != untracked) offer(device, at);
  }

  void on_refusal(const trace::Refusal& refusal, const Moment& moment) {
    const int index = roles_.index_of(store_.catalog.heaps[refusal.heap()].device());
    if (index < 0) return;
    Device& device = devices_[index];
    if (itemised_) offer(device, moment.position);
    std::vector<RefusalMark>& marks = device.found.timeline.refusals;
    const size_t column = device.outline.column();
    if (std::exchange(device.refusal_column, column) == column && itemised_ && !marks.empty()) {
      ++marks.back().count;
      return;
    }
    marks.push_back(
        {moment, events_, refusal.has_requested() ? std::optional(refusal.requested()) : std::nullopt, refusal.site()});
  }

  const TraceStore& store_;
  const HeapRoles& roles_;
  Lines& lines_;
  Replay replay_;
  std::vector<Device> devices_;
  std::vector<Device*> changed_;
  uint64_t clock_ = 0;
  uint64_t events_ = 0;
  bool itemised_ = true;
  Outline result_;
};

}  // namespace

HeapRoles::HeapRoles(const TraceStore& store) : roles_(1) {
  for (const auto& [ordinal, device] : store.devices) ordinals_.push_back(ordinal);
  std::ranges::stable_partition(ordinals_, [](int ordinal) { return ordinal != kHost; });
  for (const auto& [id, heap] : store.catalog.heaps.all()) {
    const int index = index_of(heap.device());
    if (index < 0 || id > UINT16_MAX) continue;
    roles_.resize(std::max<size_t>(roles_.size(), id + 2));
    roles_[id] = {index, in_layer(heap, main_layer(store.devices.at(heap.device()).usage))};
  }
}

int HeapRoles::index_of(int ordinal) const {
  const auto found = std::ranges::find(ordinals_, ordinal);
  return found != ordinals_.end() ? static_cast<int>(found - ordinals_.begin()) : -1;
}

Outline find_outline(const Investigation& source, const HeapRoles& roles, Lines& lines,
                     const TimelineOptions& options) {
  Outliner outliner(source, roles, lines, options);
  source.store->walk(outliner);
  return std::move(outliner).finish();
}

}  // namespace whyoom
