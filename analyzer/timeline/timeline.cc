#include "analyzer/timeline/timeline.h"

#include <algorithm>
#include <numeric>

#include "analyzer/explain/diagnosis.h"
#include "analyzer/store/processes.h"
#include "analyzer/timeline/survey.h"
#include "analyzer/timeline/sweep.h"

namespace whyoom {
namespace {

constexpr size_t kBands = 7;  // as many colours as everyone can tell apart
constexpr size_t kReportedHoldersKept = 3;
// A still costs time for each live block. Past this many in all, only the named ones are taken.
constexpr size_t kBlocksInStills = 4'000'000;

// The lines that get a band, in the order of the bands.
std::vector<uint32_t> choose_holders(Investigation& source, Lines& lines, SurveyedDevice& device) {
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
    device.timeline.holders.push_back({(*source.stacks)[site].name(), site, rank, {}});
  }
  return stacked;
}

// Returns what sorts the device's blocks into these bands, if anything does.
const Categories* add_categories(const Investigation& source, DeviceTimeline& timeline) {
  const Diagnosis* diagnosis = source.report.diagnosis.get();
  if (diagnosis == nullptr || !diagnosis->category_bytes || diagnosis->device != timeline.device) return nullptr;
  using enum Category;
  for (const Category category : {kParameters, kOptimizerState, kOther, kGradients, kActivations, kTemporaries}) {
    const auto rank = static_cast<size_t>(category);
    timeline.categories.push_back({std::string(kCategoryNames[rank]), 0, rank, {}});
  }
  return &diagnosis->categories;
}

std::vector<Still> list_stills(const Investigation& source, const Survey& found) {
  const History& history = source.history;
  std::vector<Still> stills;
  for (const SurveyedDevice& device : found.devices) {
    const int ordinal = device.timeline.device;
    const auto add = [&](MomentKind kind, const Moment& moment) {
      stills.push_back({ordinal, kind, moment, found.event_at(moment.position)});
    };
    if (const auto& fatal = history.refusals.fatal) add(MomentKind::kFailure, fatal->moment);
    if (const auto& survived = history.refusals.largest_survived; survived && survived->device == ordinal)
      add(MomentKind::kRefusal, survived->moment);
    const Usage& usage = peak_usage(history.devices.at(ordinal).usage);
    if (usage.peak.requested != 0) add(MomentKind::kPeak, {usage.peak_position, usage.peak_time});
    add(MomentKind::kEnd, history.end);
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
  Measurer(Investigation& source, const HeapRoles& roles, Lines& lines, Survey& found, const TimelineOptions& options)
      : source_(source), roles_(roles), lines_(lines), options_(options), replay_(*source.history.catalog) {
    for (SurveyedDevice& device : found.devices) {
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

  void on_note(const trace::Note&, Position) {}

 private:
  struct Device {
    DeviceTimeline* timeline;
    std::vector<uint32_t> band_lines;
    const Categories* categories;
    std::vector<uint64_t> by_line = {};
    std::array<uint64_t, kCategoryNames.size()> by_category = {};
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
  const History& history = source.history;
  const HeapRoles roles(history);
  Lines lines(source);
  Survey found = survey(source, roles, lines, options);
  Measurer measurer(source, roles, lines, found, options);
  sweep(history, measurer);

  Timeline timeline;
  for (SurveyedDevice& device : found.devices) {
    if (history.thinned) prepend_coarse(*history.thinned, device.timeline);
    timeline.devices.push_back(std::move(device.timeline));
  }
  if (history.thinned) timeline.itemised_since = history.thinned->since.time;
  return timeline;
}

}  // namespace whyoom
