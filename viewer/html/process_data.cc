#include "viewer/html/process_data.h"

#include <algorithm>

#include "analyzer/memory/memory_state.h"
#include "analyzer/report.h"
#include "analyzer/timeline/address_map.h"
#include "analyzer/timeline/stack_sums.h"
#include "analyzer/timeline/timeline.h"
#include "viewer/text/fault.h"
#include "viewer/text/holders.h"
#include "viewer/text/report.h"
#include "viewer/text/stated.h"
#include "viewer/wording/wording.h"

namespace whyoom {
namespace {

constexpr size_t kHoldersListed = 200;
constexpr size_t kGroupsListed = 8;
constexpr size_t kStacksListed = 1000;
constexpr size_t kPinsListed = 3;
constexpr size_t kMapDetail = 1200;

// Each value as its difference from the one before, which packs far better.
template <class Item, class Field>
Json differences(const std::vector<Item>& items, const Field& field) {
  Json column = Json::array();
  uint64_t before = 0;
  for (const Item& item : items) {
    const uint64_t value = std::invoke(field, item);
    column.push_back(static_cast<int64_t>(value - std::exchange(before, value)));
  }
  return column;
}

const char* shade_of(RowKind kind) {
  switch (kind) {
    case RowKind::kLiveTensors:
      return "tensors";
    case RowKind::kRounding:
    case RowKind::kWaiting:
    case RowKind::kDriverCache:
      return "slack";
    case RowKind::kHoles:
      return "holes";
    case RowKind::kUnmapped:
      return "unmapped";
    case RowKind::kContext:
      return "context";
    case RowKind::kPageCache:
    case RowKind::kOtherProcesses:
      return "others";
    case RowKind::kFree:
      return "free";
    case RowKind::kUnexplained:
      return "unexplained";
    default:
      return "library";
  }
}

class Encoder {
 public:
  Encoder(Investigation& source, Tables& tables)
      : source_(source), catalog_(source.store->catalog), stacks_(source.store->stacks()), tables_(tables) {}

  Json still(const Still& still, const Replay& state) {
    const bool shown = still.kind == source_.report.moment && still.moment.time == source_.moment.time &&
                       (still.kind != MomentKind::kPeak || still.device == source_.report.device);
    const bool timeless = source_.report.coverage.one_moment && still.kind != MomentKind::kFailure;
    Json json{{"at", timeless ? "input" : name_of(still.kind)},
              {"named", shown || still.kind != MomentKind::kTime},
              {"reported", shown},
              {"time", still.moment.time},
              {"event", still.event},
              {"device", device(still, state)}};
    add_holders(json, find_holders(*source_.store, state, still.device));
    add_stacks(json, sum_by_site(state, catalog_, still.device));
    json["map"] = Json::array();
    for (const MapSegment& piece : map_addresses(state, catalog_, still.device, kMapDetail))
      json["map"].push_back(segment(piece));
    return json;
  }

  Json timeline(const DeviceTimeline& timeline) {
    const std::vector<Level>& levels = timeline.levels;
    Json refusals = Json::array();
    for (const RefusalMark& mark : timeline.refusals) {
      refusals.push_back({{"time", mark.moment.time},
                          {"event", mark.event},
                          {"bytes", to_json(mark.requested)},
                          {"holder", holder_of(mark.site)},
                          {"count", mark.count}});
    }
    return {{"pooled", timeline.pooled},
            {"time", differences(levels, [](const Level& level) { return level.moment.time; })},
            {"event", differences(levels, &Level::event)},
            {"requested", differences(levels, &Level::requested)},
            {"reserved", differences(levels, &Level::reserved)},
            {"tracked", differences(levels, &Level::tracked)},
            {"in_use", timeline.sampled ? differences(levels, &Level::in_use) : Json()},
            {"holders", bands(timeline.holders)},
            {"categories", bands(timeline.categories)},
            {"refusals", std::move(refusals)}};
  }

 private:
  Json bands(const std::vector<Band>& bands) {
    Json json = Json::array();
    for (const Band& band : bands) {
      json.push_back({{"name", say(band.name)},
                      {"holder", band.site != 0 ? Json(holder_of(band.site)) : Json()},
                      {"rank", band.rank},
                      {"bytes", differences(band.bytes, std::identity())}});
    }
    return json;
  }

  Json device(const Still& still, const Replay& state) {
    const Refusals& refusals = source_.store->refusals;
    const RefusalAt* refusal = still.kind == MomentKind::kFailure   ? &*refusals.failure
                               : still.kind == MomentKind::kRefusal ? &*refusals.largest_survived
                                                                    : nullptr;
    MemoryState device = describe_device(*source_.store, state, still.device, still.moment, refusal);
    if (std::optional<Fragmentation>& holes = device.fragmentation) {
      holes->segments.clear();
      holes->pins.resize(std::min(holes->pins.size(), kPinsListed));
    }
    Json json = to_json(device);
    for (size_t row = 0; row < device.ledger.rows.size(); ++row)
      json["ledger"][row]["shade"] = shade_of(device.ledger.rows[row].kind);
    return json;
  }

  void add_holders(Json& json, const std::vector<Holder>& holders) {
    Json rows = Json::array();
    for (const Holder& holder : first(holders, kHoldersListed)) {
      Json groups = Json::array();
      for (const BlockGroup& group : first(holder.groups, kGroupsListed)) {
        std::string work = describe_work(group.shape, group.op, group.autograd_node, group.library);
        if (!group.module_path.empty()) work += " of " + group.module_path;
        groups.push_back({group.bytes, group.count, tables_.text(holder.managed ? "managed " + work : work)});
      }
      rows.push_back({tables_.holder(holder.where), holder.bytes, holder.count, holder.groups.size(), groups});
    }
    uint64_t unlisted = 0;
    for (size_t index = rows.size(); index < holders.size(); ++index) unlisted += holders[index].bytes;
    json["unlisted_holders"] = {holders.size() - rows.size(), unlisted};
    json["holders"] = std::move(rows);
  }

  void add_stacks(Json& json, const std::vector<SiteSum>& sums) {
    Json rows = Json::array();
    SiteSum unlisted;
    for (const SiteSum& sum : sums) {
      if (rows.size() < kStacksListed) {
        rows.push_back({stack_of(sum.site), sum.bytes, sum.count});
      } else {
        unlisted.bytes += sum.bytes;
        unlisted.count += sum.count;
      }
    }
    if (unlisted.count != 0)
      rows.push_back({tables_.stack({.placeholder = "smaller stacks"}), unlisted.bytes, unlisted.count});
    json["stacks"] = std::move(rows);
  }

  Json segment(const MapSegment& segment) {
    Json pieces = Json::array();
    for (const MapPiece& piece : segment.pieces) {
      Json& row = pieces.emplace_back(Json{static_cast<int>(piece.kind), piece.bytes});
      if (piece.kind == PieceKind::kHole) continue;
      row.push_back(holder_of(piece.site));
      row.push_back(shape_of(piece.tensor));
      if (piece.kind == PieceKind::kMixed) row.insert(row.end(), {piece.blocks, piece.hole_bytes});
    }
    const trace::Lane& lane = catalog_.lanes[segment.lane];
    std::string traits = segment.expandable ? ", expandable" : "";
    if (lane.stream() != 0) traits += fmt::format(", stream {:#x}", lane.stream());
    if (is_private(lane)) traits += fmt::format(", private pool ({}, {})", lane.pool_high(), lane.pool_low());
    return {fmt::format("{:x}", segment.address), segment.count, segment.pooled, tables_.text(traits), pieces};
  }

  template <class Find>
  static size_t remember(WordMap<size_t>& known, uint32_t id, const Find& find) {
    const auto found = known.find(id);
    return found != known.end() ? found->second : known[id] = find();
  }

  size_t holder_of(uint32_t site) {
    return remember(holders_, site, [&] { return tables_.holder(stacks_.with_source(site)); });
  }
  size_t stack_of(uint32_t site) {
    holder_of(site);  // for its frames' source
    return remember(nodes_, site, [&] { return tables_.stack(stacks_[site]); });
  }
  size_t shape_of(uint32_t tensor) {
    return remember(shapes_, tensor, [&] { return tables_.text(describe_work(catalog_.shape(tensor), {}, {}, {})); });
  }

  Investigation& source_;
  const Catalog& catalog_;
  Stacks& stacks_;
  Tables& tables_;
  WordMap<size_t> holders_;
  WordMap<size_t> nodes_;
  WordMap<size_t> shapes_;
};

// Without what the page takes from its moments and its timeline.
Json trimmed_report(const Report& report) {
  Report trimmed = report;
  trimmed.holders = trimmed.peak_holders = {};
  trimmed.processes = {};
  trimmed.devices = {};
  trimmed.ranks = nullptr;
  if (trimmed.diagnosis) {
    trimmed.diagnosis->steps.clear();
    std::erase_if(trimmed.diagnosis->findings, [](const Finding& finding) { return finding.in_verdict; });
  }
  Json json = to_json(trimmed);
  json["verdict"].update({{"title", cause_title(report)}, {"line", to_json(report.verdict.line)}});
  return json;
}

}  // namespace

std::string section_text(void (*print)(Page&, const Report&), const Report& report) {
  Page page({});
  print(page, report);
  return std::move(page).finish();
}

Json describe_process(Investigation& source, const Detail& detail, Tables& tables) {
  const Report& report = source.report;
  Encoder encoder(source, tables);
  std::map<int, Json::array_t> stills;
  const auto on_still = [&](const Still& still, const Replay& state) {
    stills[still.device].push_back(encoder.still(still, state));
  };
  const Timeline timeline = build_timeline(source, {detail.columns, detail.still_columns, on_still});

  Json devices = Json::array();
  for (const DeviceTimeline& device : timeline.devices) {
    const MemoryState* described = report.find_device(device.device);
    if (described == nullptr) continue;
    devices.push_back({{"ordinal", device.device},
                       {"named", described->named},
                       {"name", described->name},
                       {"capacity", described->total_bytes},
                       {"has_history", !report.coverage.one_moment && device.levels.size() > 1},
                       {"timeline", encoder.timeline(device)},
                       {"stills", std::move(stills[device.device])}});
  }
  Json steps = Json::array();
  if (report.diagnosis) {
    for (const Step& step : report.diagnosis->steps) steps.push_back({step.number, step.time});
  }
  return {{"headline", headline(report)},
          {"fault_text", section_text(print_fault, report)},
          {"stated_text", section_text(print_stated, report)},
          {"report", trimmed_report(report)},
          {"device", report.device},
          {"devices", std::move(devices)},
          {"steps", std::move(steps)},
          {"itemised_since", timeline.itemised_since}};
}

}  // namespace whyoom
