#include "viewer/text/diff.h"

#include <algorithm>

#include "analyzer/units.h"
#include "viewer/wording/names.h"

namespace whyoom {
namespace {

constexpr size_t kRowsShown = 8;
constexpr size_t kShapeRowsShown = 4;
constexpr size_t kRefusalsShown = 3;

Json side_json(const Report& report) {
  const DeviceReport* device = report.find_device(report.device);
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
    Json json{{"name", row.name},
              {"a_bytes", to_json(row.a.bytes)},
              {"b_bytes", to_json(row.b.bytes)},
              {"delta_bytes", to_json(row.delta())},
              {"a_count", to_json(row.a.count)},
              {"b_count", to_json(row.b.count)}};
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
    if (!failure.where.frames.empty()) text += " at " + failure.where.name();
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
    const bool moved = row.a.frame && row.b.frame && row.a.frame->location() != row.name;
    page.row({{fmt::format("{:>11}", format_change(row.delta())), row.delta() > 0 ? Ink::kAlarm : Ink::kGood},
              {fmt::format("  {:>9}  {:>9}  {}", format_known(row.a.bytes), format_known(row.b.bytes), row.name)},
              {moved ? " (was " + row.a.frame->location() + ")" : "", Ink::kDim},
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
              largest.requested ? format_bytes(*largest.requested) : largest.call, largest.where.name());
  }
}

}  // namespace

Json to_json(const Diff& diff) {
  Json settings = Json::array();
  for (const auto& [name, a, b] : diff.settings)
    settings.push_back({{"name", name}, {"a", to_json(a)}, {"b", to_json(b)}});
  return {{"schema", kJsonSchema},
          {"summary", diff.summary},
          {"a", side_json(diff.a)},
          {"b", side_json(diff.b)},
          {"lines", rows_json(diff.lines, true)},
          {"ops", rows_json(diff.ops)},
          {"shapes", rows_json(diff.shapes)},
          {"categories", rows_json(diff.categories)},
          {"ledger", rows_json(diff.ledger)},
          {"settings", settings},
          {"notes", diff.notes}};
}

std::string render_text(const Diff& diff, const TextStyle& style) {
  Page page(style);
  page.prose({diff.summary, Ink::kBold});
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
  for (const auto& [name, a, b] : diff.settings) {
    page.prose({fmt::format("{}: {} in A, {} in B", name, a.empty() ? "none" : a, b.empty() ? "none" : b)},
               {"Setting: ", Ink::kDim});
  }
  for (const std::string& note : diff.notes) page.prose({note}, {"Note: ", Ink::kDim});
  return std::move(page).finish();
}

}  // namespace whyoom
