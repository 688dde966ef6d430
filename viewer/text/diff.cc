#include "viewer/text/diff.h"

#include <algorithm>

#include "analyzer/framework.h"
#include "viewer/wording/wording.h"

namespace whyoom {
namespace {

constexpr size_t kRowsShown = 8;
constexpr size_t kShapeRowsShown = 4;
constexpr size_t kRefusalsShown = 3;

struct SettingChange {
  std::string name;
  std::string a;
  std::string b;
};

std::vector<SettingChange> compare_settings(const Diff& diff) {
  std::map<std::string, SettingChange> changes;
  for (const auto& [report, side] : {std::pair(&diff.a, &SettingChange::a), std::pair(&diff.b, &SettingChange::b)}) {
    for (const auto& [name, value] : report->settings) changes[name].*side = value;
    for (const FrameworkInfo& framework : report->frameworks)
      changes[fmt::format("{} version", title_of(framework.name))].*side = framework.version;
    const MemoryState* device = report->find_device(report->device);
    if (device == nullptr) continue;
    changes["GPU"].*side = device->name;
    if (device->total_bytes != 0) changes["GPU memory"].*side = format_bytes(device->total_bytes);
    for (const PoolReport& pool : device->pools) {
      if (pool.limit != 0)
        changes[fmt::format("{}'s limit", title_of(pool.framework))].*side = format_bytes(pool.limit);
      if (pool.grows)
        changes[fmt::format("{}'s memory growth", title_of(pool.framework))].*side = *pool.grows ? "on" : "off";
    }
  }
  std::vector<SettingChange> listed;
  for (const auto& [name, change] : changes) {
    if (change.a != change.b) listed.push_back({name, change.a, change.b});
  }
  return listed;
}

// The difference may lie outside the job's own blocks.
std::string describe_other_row(const Diff& diff, uint64_t least) {
  const DiffRow* largest = nullptr;
  for (const DiffRow& row : diff.ledger) {
    const auto size = static_cast<uint64_t>(std::abs(row.delta().value_or(0)));
    if (row.kind == RowKind::kFree || row.kind == RowKind::kLiveTensors || size <= least) continue;
    largest = &row;
    least = size;
  }
  if (largest == nullptr) return {};
  return fmt::format(" {} has {} more in {}.", largest->delta() > 0 ? "B" : "A", format_bytes(least),
                     say(largest->name));
}

std::string summary_of(const Diff& diff) {
  const std::optional<uint64_t> a = held_bytes(diff.a);
  const std::optional<uint64_t> b = held_bytes(diff.b);
  if (!a || !b) return fmt::format("The input for {} does not show what held the memory.", a ? "B" : "A");
  const int64_t sign = *b >= *a ? 1 : -1;
  const uint64_t extra = std::max(*a, *b) - std::min(*a, *b);
  std::string text = extra == 0 ? fmt::format("Both hold {}.", format_bytes(*a))
                                : fmt::format("{} holds {} more than {}.", sign > 0 ? "B" : "A", format_bytes(extra),
                                              sign > 0 ? "A" : "B");
  const auto grows = [&](const DiffRow& row) { return extra != 0 && row.delta().value_or(0) * sign > 0; };
  if (const auto line = std::ranges::find_if(diff.lines, grows); line != diff.lines.end()) {
    const std::optional<Frame>& frame = (sign > 0 ? line->b : line->a).frame;
    text += fmt::format(" The largest increase is {} at {}{}.", format_bytes(*line->delta() * sign),
                        frame ? location_of(*frame) : say(line->name), line->op ? ", led by " + say(line->op) : "");
  }
  if (const auto shape = std::ranges::find_if(diff.shapes, grows);
      shape != diff.shapes.end() && *shape->delta() * sign >= static_cast<int64_t>(extra / 2)) {
    const auto [fewer, more] = std::minmax(*shape->a.count, *shape->b.count);
    text += fmt::format(" It has {} of {}, against {}.", format_count(more, "tensor"), say(shape->name), fewer);
  }
  return text + describe_other_row(diff, std::max(extra, std::max(*a, *b) / 20));
}

std::vector<std::string> notes_of(const Diff& diff) {
  std::vector<std::string> notes;
  for (const auto& [label, report, other] : {std::tuple("A", &diff.a, &diff.b), std::tuple("B", &diff.b, &diff.a)}) {
    if (report->moment == MomentKind::kFailure)
      notes.push_back(fmt::format("{} stopped at its failure, so it may have needed more than it holds here.", label));
    for (const std::string& note : say(report->notes)) {
      const bool shared = std::ranges::contains(say(other->notes), note);
      if (!shared || report == &diff.a) notes.push_back(shared ? note : fmt::format("{}: {}", label, note));
    }
  }
  return notes;
}

Json side_json(const Report& report) {
  const MemoryState* device = report.find_device(report.device);
  const bool measured = device != nullptr && device->main().allocations != 0;
  return {{"trace", report.process.trace},
          {"device", report.device == kHost ? Json() : Json(report.device)},
          {"at", name_of(report.moment)},
          {"time", seconds(report.moment_time)},
          {"total_bytes", device != nullptr && device->total_bytes != 0 ? Json(device->total_bytes) : Json()},
          {"held_bytes", to_json(held_bytes(report))},
          {"peak_requested_bytes", measured ? Json(device->main().peak.requested) : Json()},
          {"peak_reserved_bytes", measured ? Json(device->main().peak.reserved) : Json()},
          {"cause", name_of(report.verdict.cause)},
          {"failure", to_json(report.failure)},
          {"survived",
           {{"count", report.survived_count},
            {"largest", to_json(report.largest_survived)},
            {"groups", to_json(report.survived)}}}};
}

Json rows_json(const std::vector<DiffRow>& rows, bool are_lines = false) {
  Json array = Json::array();
  for (const DiffRow& row : rows) {
    Json json{{"name", say(row.name)},           {"a_bytes", to_json(row.a.bytes)},
              {"b_bytes", to_json(row.b.bytes)}, {"delta_bytes", to_json(row.delta())},
              {"a_count", to_json(row.a.count)}, {"b_count", to_json(row.b.count)}};
    if (are_lines)
      json.update({{"a_frame", to_json(row.a.frame)}, {"b_frame", to_json(row.b.frame)}, {"op", to_json(row.op)}});
    array.push_back(std::move(json));
  }
  return array;
}

std::string format_known(const std::optional<int64_t>& bytes) {
  return bytes ? format_signed_bytes(*bytes) : "unknown";
}

std::string format_change(const std::optional<int64_t>& bytes) {
  return !bytes ? "" : (*bytes > 0 ? "+" : "") + format_signed_bytes(*bytes);
}

void print_side(Page& page, const std::string& label, const Report& report) {
  std::string text = report.moment == MomentKind::kTime ? "after " + format_duration(report.moment_time)
                                                        : fmt::format("at its {}", name_of(report.moment));
  if (const std::optional<uint64_t> held = held_bytes(report))
    text = fmt::format("holds {} {}", format_bytes(*held), text);
  if (report.failure) {
    const RefusedRequest& failure = *report.failure;
    text += fmt::format("; {} was refused", failure.requested ? format_bytes(*failure.requested) : failure.call);
    if (!failure.where.frames.empty()) text += " at " + name_of(failure.where);
  }
  page.row({{label + "  ", Ink::kBold}, {report.process.trace}});
  page.prose({text}, {"   "});
}

void print_table(Page& page, const std::string& title, const std::vector<DiffRow>& all, size_t most) {
  std::vector<DiffRow> rows;
  std::ranges::copy_if(all, std::back_inserter(rows), [](const DiffRow& row) {
    return row.delta() ? row.delta() != 0 : row.a.bytes.value_or(0) != 0 || row.b.bytes.value_or(0) != 0;
  });
  if (rows.empty()) return;
  page.gap();
  page.row({{fmt::format("{:>11}  {:>9}  {:>9}  {}", "B - A", "A", "B", title), Ink::kBold}});
  for (const DiffRow& row : first(rows, most)) {
    const std::optional<Frame>& frame = row.b.frame ? row.b.frame : row.a.frame;
    const bool moved = row.a.frame && row.b.frame && location_of(*row.a.frame) != say(row.name);
    page.row({{fmt::format("{:>11}", format_change(row.delta())), row.delta() > 0 ? Ink::kAlarm : Ink::kGood},
              {fmt::format("  {:>9}  {:>9}  {}", format_known(row.a.bytes), format_known(row.b.bytes), say(row.name))},
              {moved ? " (was " + location_of(*row.a.frame) + ")" : "", Ink::kDim},
              {frame ? "  " + frame->source : "", Ink::kAccent}});
  }
  if (rows.size() <= most) return;
  std::optional<int64_t> rest;
  for (size_t index = most; index < rows.size(); ++index) {
    if (rows[index].delta()) rest = rest.value_or(0) + *rows[index].delta();
  }
  page.line("{:>11}  {:>9}  {:>9}  {} more", format_change(rest), "", "", rows.size() - most);
}

void print_survived(Page& page, const std::string& label, const Report& report) {
  if (report.survived_count == 0) return;
  page.heading(fmt::format("{} survived {}", label, format_count(report.survived_count, "refused request")));
  for (const RefusalGroup& group : first(report.survived, kRefusalsShown)) {
    const RefusedRequest& largest = group.largest;
    page.line("  {} x {}{}  {}", group.count, largest.requested && group.smallest != largest.requested ? "up to " : "",
              largest.requested ? format_bytes(*largest.requested) : largest.call, name_of(largest.where));
  }
}

}  // namespace

Json to_json(const Diff& diff) {
  Json settings = Json::array();
  for (const auto& [name, a, b] : compare_settings(diff))
    settings.push_back({{"name", name}, {"a", to_json(a)}, {"b", to_json(b)}});
  return {{"schema", kJsonSchema},
          {"summary", summary_of(diff)},
          {"a", side_json(diff.a)},
          {"b", side_json(diff.b)},
          {"lines", rows_json(diff.lines, true)},
          {"ops", rows_json(diff.ops)},
          {"shapes", rows_json(diff.shapes)},
          {"categories", rows_json(diff.categories)},
          {"ledger", rows_json(diff.ledger)},
          {"settings", settings},
          {"notes", notes_of(diff)}};
}

std::string render_text(const Diff& diff, const TextStyle& style) {
  Page page(style);
  page.prose({summary_of(diff), Ink::kBold});
  page.gap();
  print_side(page, "A", diff.a);
  print_side(page, "B", diff.b);
  print_table(page, "By line", diff.lines, kRowsShown);
  if (diff.ops.size() > 1) print_table(page, "By op", diff.ops, kRowsShown);
  print_table(page, "By shape", diff.shapes, kShapeRowsShown);
  print_table(page, "By category", diff.categories, SIZE_MAX);
  print_table(page, "By ledger row", diff.ledger, SIZE_MAX);
  print_survived(page, "A", diff.a);
  print_survived(page, "B", diff.b);
  page.gap();
  for (const auto& [name, a, b] : compare_settings(diff)) {
    page.prose({fmt::format("{}: {} in A, {} in B", name, a.empty() ? "none" : a, b.empty() ? "none" : b)},
               {"Setting: ", Ink::kDim});
  }
  for (const std::string& note : notes_of(diff)) page.prose({note}, {"Note: ", Ink::kDim});
  return std::move(page).finish();
}

}  // namespace whyoom
