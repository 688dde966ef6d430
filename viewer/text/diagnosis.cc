#include "viewer/text/diagnosis.h"

#include <algorithm>
#include <numeric>

#include "analyzer/report.h"
#include "viewer/json/values.h"
#include "viewer/wording/wording.h"

namespace whyoom {
namespace {

constexpr size_t kFindingsShown = 3;

void print_categories(Page& page, const Report& report) {
  const auto& bytes = report.diagnosis->category_bytes;
  if (!bytes) return;
  const uint64_t total = std::accumulate(bytes->begin(), bytes->end(), uint64_t{0});
  page.gap();
  page.heading(fmt::format("Live tensors by kind, at the {}", report.failure ? "failure" : "peak"));
  for (size_t index = 0; index < bytes->size(); ++index) {
    const uint64_t part = (*bytes)[index];
    if (part == 0) continue;
    const std::string figures = fmt::format("  {:<15}  {:>9}  {:>4}", say(category_name(static_cast<Category>(index))),
                                            format_bytes(part), format_share(part, total));
    page.row({{figures}, page.bar(static_cast<int64_t>(part), total, figures.size())});
  }
}

void print_steps(Page& page, const Report& report) {
  const Diagnosis& diagnosis = *report.diagnosis;
  // The first step builds what the others reuse, and the last may be unfinished.
  if (diagnosis.steps.size() < 4) return;
  const auto steady = std::span(diagnosis.steps).subspan(1, diagnosis.steps.size() - 2);
  const auto range = [&](uint64_t Step::* figure) {
    const auto [least, most] = std::ranges::minmax(steady, {}, figure);
    const std::string low = format_bytes(least.*figure);
    const std::string high = format_bytes(most.*figure);
    return low == high ? low : fmt::format("{} to {}", low, high);
  };
  page.gap();
  page.prose({fmt::format("{}. Between the first and the last, each kept {} throughout and peaked at {}.",
                          diagnosis.step_count, range(&Step::floor), range(&Step::peak))},
             {"Steps: ", Ink::kBold});
}

// Those that the verdict has not told already.
void print_findings(Page& page, const Report& report) {
  const std::vector<Finding>& findings = report.diagnosis->findings;
  size_t shown = 0;
  for (const Finding& finding : findings) {
    const bool told = finding.in_verdict || finding.pattern == "survived_refusal";
    if (told || shown == kFindingsShown) continue;
    if (shown++ == 0) {
      page.gap();
      page.heading("Also found");
    }
    page.prose({say(finding.summary) + (finding.fixes.empty() ? "" : " " + say(finding.fixes.front().message))},
               {"  - "});
  }
}

Json finding_json(const Finding& finding) {
  return {{"pattern", finding.pattern},        {"bytes", finding.bytes},
          {"summary", say(finding.summary)},   {"line", to_json(finding.line)},
          {"evidence", say(finding.evidence)}, {"fixes", say(finding.fixes)}};
}

}  // namespace

void print_diagnosis(Page& page, const Report& report) {
  if (!report.diagnosis) return;
  print_categories(page, report);
  print_steps(page, report);
  print_findings(page, report);
}

void add_diagnosis(Json& json, const Report& report) {
  if (!report.diagnosis) return;
  const Diagnosis& diagnosis = *report.diagnosis;
  Json findings = Json::array();
  for (const Finding& finding : diagnosis.findings) findings.push_back(finding_json(finding));
  Json steps = Json::array();
  for (const Step& step : diagnosis.steps) {
    steps.push_back({{"number", step.number},
                     {"seconds", seconds(step.time)},
                     {"floor_bytes", step.floor},
                     {"peak_bytes", step.peak}});
  }
  Json categories;
  for (size_t index = 0; diagnosis.category_bytes && index < kCategoryCount; ++index) {
    std::string name = say(category_name(static_cast<Category>(index)));
    std::ranges::replace(name, ' ', '_');
    categories[name] = (*diagnosis.category_bytes)[index];
  }
  Json growth;
  if (diagnosis.growth) {
    growth = {{"bytes_per_step", diagnosis.growth->bytes_per_step},
              {"seconds_per_step", seconds(diagnosis.growth->step_us)},
              {"steps_left", to_json(diagnosis.growth->steps_left)}};
  }
  json["diagnosis"] = {{"findings", findings},
                       {"categories", categories},
                       {"growth", growth},
                       {"failed_step", to_json(diagnosis.failed_step)},
                       {"step_count", diagnosis.steps.empty() ? Json() : Json(diagnosis.step_count)},
                       {"steps", steps}};
}

}  // namespace whyoom
