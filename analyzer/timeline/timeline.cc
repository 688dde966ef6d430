#include "analyzer/timeline/timeline.h"

#include <algorithm>
#include <numeric>

#include "analyzer/report.h"
#include "analyzer/store/processes.h"
#include "analyzer/store/trace_store.h"
#include "analyzer/timeline/outline.h"

namespace whyoom {
namespace {

constexpr size_t kBands = 7;  // as many colours as everyone can tell apart
constexpr size_t kReportedHoldersKept = 3;
// A still costs time for each live block. Past this many in all, only the named ones are taken.
constexpr size_t kBlocksInStills = 4'000'000;

// The lines that get a band, in the order of the bands.
std::vector<uint32_t> choose_holders(Investigation& source, Lines& lines, DeviceOutline& device) {
  const std::vector<LineUse>& uses = device.lines;
  std::vector<uint32_t> chosen;
  const auto choose = [&](uint32_t line) {
    const bool held = line < uses.size() && uses[line].peak != 0;
    if (held && chosen.size() < kBands && std::ranges::count(chosen, line) == 0) chosen.push_back(line);
  };
  if (const std::vector<Holder>& reported = source.report.holders; device.timeline.device == source.report.device) {
    for (size_t rank = 0; rank < std::min(reported.size(), kReportedHoldersKept); ++rank)
      choose(lines.of(reported[rank].where));
  }
  std::vector<uint32_t> by_peak(uses.size());
  std::iota(by_peak.begin(), by_peak.end(), 0);
  std::ranges::stable_sort(by_peak, std::greater(), [&](uint32_t line) { return uses[line].peak; });
  std::ranges::for_each(by_peak, choose);

  std::vector<uint32_t> stacked = chosen;
  std::ranges::stable_sort(
      stacked, {}, [&](uint32_t line) { return std::pair(uses[line].freed / uses[line].peak, uses[line].peak); });
  for (const uint32_t line : stacked) {
    const uint32_t site = lines.some_site(line);
    const size_t rank = std::ranges::find(chosen, line) - chosen.begin();
    device.timeline.holders.push_back({{"input.text", source.store->stacks()[site]}, site, rank, {}});
  }
  return stacked;
}

// Returns what sorts the device's blocks into these bands, if anything does.
const Categories* add_categories(const Investigation& source, DeviceTimeline& timeline) {
  const std::optional<Diagnosis>& diagnosis = source.report.diagnosis;
  if (!diagnosis || !diagnosis->category_bytes || diagnosis->device != timeline.device) return nullptr;
  using enum Category;
  for (const Category category : {kParameters, kOptimizerState, kOther, kGradients, kActivations, kTemporaries}) {
    const auto rank = static_cast<size_t>(category);
    timeline.categories.push_back({category_name(category), 0, rank, {}});
  }
  return &diagnosis->categories;
}

std::vector<Still> list_stills(const Investigation& source, const Outline& found) {
  const TraceStore& store = *source.store;
  std::vector<Still> stills;
  for (const DeviceOutline& device : found.devices) {
    const int ordinal = device.timeline.device;
    const auto add = [&](MomentKind kind, const Moment& moment) {
      stills.push_back({ordinal, kind, moment, found.event_at(moment.position)});
    };
    if (const auto& failure = store.refusals.failure; failure && !source.report.recovered)
      add(MomentKind::kFailure, failure->moment);
    if (const auto& survived = store.refusals.largest_survived; survived && survived->device == ordinal)
      add(MomentKind::kRefusal, survived->moment);
    if (const std::optional<Moment>& peak = store.device(ordinal).peak) add(MomentKind::kPeak, *peak);
    add(MomentKind::kEnd, store.end);
    const bool asked_for = source.report.moment == MomentKind::kTime;
    if (asked_for) add(MomentKind::kTime, source.moment);
    for (const Level& level : device.stills) {
      if (!asked_for || level.moment.time != source.moment.time) add(MomentKind::kTime, level.moment);
    }
  }
  std::ranges::stable_sort(stills, {}, [](const Still& still) { return still.moment.position; });
  return stills;
}

// The second pass: stops at each level to read the bands, and at each still.
class Measurer {
 public:
  Measurer(Investigation& source, const HeapRoles& roles, Lines& lines, Outline& found, const TimelineOptions& options)
      : source_(source), roles_(roles), lines_(lines), options_(options), replay_(source.store->catalog) {
    for (DeviceOutline& device : found.devices) {
      for (const Level& level : device.timeline.levels) stops_.emplace_back(level.moment.position, devices_.size());
      devices_.push_back(
          {&device.timeline, choose_holders(source, lines, device), add_categories(source, device.timeline)});
    }
    std::ranges::sort(stops_);
    if (options.on_still) stills_ = list_stills(source, found);
  }

  void on_chunk(const TraceChunk& chunk, Position start) {
    if (chunk.checkpoint()) {
      replay_.load_checkpoint(*chunk.checkpoint(), start);
      for (Device& device : devices_) {
        device.by_line.clear();
        device.by_category = {};
      }
      for_each_held(replay_, roles_, [&](int device, const Block& block) {
        count(devices_[device], block, static_cast<int64_t>(block.requested));
      });
    }
    reach(start);
  }

  void on_event(const Event& event, Position after) {
    if (const HeapRoles::Role& role = roles_[event.heap]; role.main) {
      for_each_held_change(replay_, event,
                           [&](const Block& block, int64_t bytes) { count(devices_[role.device], block, bytes); });
    }
    replay_.apply(event, after);
    reach(after);
  }

 private:
  struct Device {
    DeviceTimeline* timeline;
    std::vector<uint32_t> band_lines;
    const Categories* categories;
    std::vector<uint64_t> by_line = {};
    std::array<uint64_t, kCategoryCount> by_category = {};
  };

  void count(Device& device, const Block& block, int64_t bytes) {
    const uint32_t line = lines_.of(block.site);
    if (line >= device.by_line.size()) device.by_line.resize(line + 1);
    device.by_line[line] += bytes;
    if (device.categories != nullptr)
      device.by_category[static_cast<size_t>(device.categories->of(block.site, block.requested))] += bytes;
  }

  void reach(Position at) {
    for (; next_stop_ < stops_.size() && stops_[next_stop_].first <= at; ++next_stop_) {
      const Device& device = devices_[stops_[next_stop_].second];
      for (size_t band = 0; band < device.band_lines.size(); ++band) {
        const uint32_t line = device.band_lines[band];
        device.timeline->holders[band].bytes.push_back(line < device.by_line.size() ? device.by_line[line] : 0);
      }
      for (Band& band : device.timeline->categories) band.bytes.push_back(device.by_category[band.rank]);
    }
    for (; next_still_ < stills_.size() && stills_[next_still_].moment.position <= at; ++next_still_) {
      replay_.measure_unbacked();
      if (can_afford(stills_[next_still_])) options_.on_still(stills_[next_still_], replay_);
    }
  }

  // The allowance is earned still by still, so that those taken are spread over the run.
  bool can_afford(const Still& still) {
    if (still.kind != MomentKind::kTime || still.moment.position == source_.moment.position) return true;
    size_t blocks = 0;
    replay_.for_each_heap(still.device,
                          [&](uint16_t, const trace::Heap&, const HeapState& heap) { blocks += heap.blocks().size(); });
    if (blocks_spent_ + blocks > kBlocksInStills * (next_still_ + 1) / stills_.size()) return false;
    blocks_spent_ += blocks;
    return true;
  }

  const Investigation& source_;
  const HeapRoles& roles_;
  Lines& lines_;
  const TimelineOptions& options_;
  Replay replay_;
  std::vector<Device> devices_;
  std::vector<std::pair<Position, size_t>> stops_;
  std::vector<Still> stills_;
  size_t next_stop_ = 0;
  size_t next_still_ = 0;
  size_t blocks_spent_ = 0;
};

// Puts what a bounded recording kept of its oldest events before the levels.
void prepend_coarse(const Thinning& thinned, DeviceTimeline& timeline) {
  const auto points = thinned.timeline.find(timeline.device);
  if (points == thinned.timeline.end()) return;
  std::vector<Level> coarse;
  for (const CoarsePoint& point : points->second) {
    const uint64_t reserved = point.most_reserved;
    for (const uint64_t requested : {point.least_requested, point.most_requested})
      coarse.push_back({{{}, point.time}, 0, requested, reserved, reserved, reserved});
  }
  timeline.levels.insert(timeline.levels.begin(), coarse.begin(), coarse.end());
  for (std::vector<Band>* bands : {&timeline.holders, &timeline.categories}) {
    for (Band& band : *bands) band.bytes.insert(band.bytes.begin(), coarse.size(), 0);
  }
}

}  // namespace

Timeline build_timeline(Investigation& source, const TimelineOptions& options) {
  const TraceStore& store = *source.store;
  const HeapRoles roles(store);
  Lines lines(source);
  Outline found = find_outline(source, roles, lines, options);
  Measurer measurer(source, roles, lines, found, options);
  store.walk(measurer);

  Timeline timeline;
  for (DeviceOutline& device : found.devices) {
    if (store.thinned) prepend_coarse(*store.thinned, device.timeline);
    timeline.devices.push_back(std::move(device.timeline));
  }
  if (store.thinned) timeline.itemised_since = store.thinned->since.time;
  return timeline;
}

}  // namespace whyoom
