#include "viewer/html/html.h"

#include <fmt/core.h>
#include <resolv.h>

#include <algorithm>
#include <numeric>

#include "analyzer/compare/ranks.h"
#include "viewer/export/gzip.h"
#include "viewer/html/assets.h"
#include "viewer/html/process_data.h"
#include "viewer/text/ranks.h"
#include "viewer/text/report.h"

namespace whyoom {
namespace {

constexpr size_t kProcessesInFull = 8;
constexpr Detail kMainDetail{.columns = 2000, .still_columns = 40};
constexpr Detail kOtherDetail{.columns = 300, .still_columns = 6};
constexpr Detail kDiffDetail{.columns = 1000, .still_columns = 1};
constexpr size_t kMostPackedBytes = 6'500'000;  // base64 adds a third

std::string base64(std::span<const uint8_t> bytes) {
  std::string text(bytes.size() / 3 * 4 + 5, 0);
  text.resize(b64_ntop(bytes.data(), bytes.size(), text.data(), text.size()));
  return text;
}

std::string escape_markup(std::string_view text) {
  std::string escaped;
  for (const char letter : text) escaped += letter == '<' ? "&lt;" : letter == '&' ? "&amp;" : std::string(1, letter);
  return escaped;
}

// Drops every other moment that has no name. Returns false when none is left.
bool thin_stills(Json& page) {
  bool thinned = false;
  for (Json& process : page["processes"]) {
    for (Json& device : process["devices"]) {
      auto& stills = device["stills"].get_ref<Json::array_t&>();
      bool drop = false;
      thinned |= std::erase_if(stills, [&](const Json& still) { return !still["named"] && (drop = !drop); }) != 0;
    }
  }
  return thinned;
}

// The job's names reach the script as base64 only, so none of them is ever parsed as markup. `text` is for mail
// programs and other readers that run no script.
std::string wrap(Json page, const std::string& text) {
  std::string packed;
  do {
    packed = gzip(page.dump(-1, ' ', false, Json::error_handler_t::replace));
  } while (packed.size() > kMostPackedBytes && thin_stills(page));
  return fmt::format(R"(<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'sha256-{}'; style-src 'sha256-{}'; img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>whyoom</title>
<link rel="icon" href="data:,">
<style>{}</style>
</head>
<body>
<pre id="text">{}</pre>
<script id="data" type="application/octet-stream">{}</script>
<script>{}</script>
</body>
</html>
)",
                     base64(kScript.sha256), base64(kStyle.sha256), kStyle.text, escape_markup(text),
                     base64({reinterpret_cast<const uint8_t*>(packed.data()), packed.size()}), kScript.text);
}

bool same_process(const ProcessSummary& a, const ProcessSummary& b) {
  return std::tie(a.trace, a.rank, a.pid, a.host) == std::tie(b.trace, b.rank, b.pid, b.host);
}

// The reported process, the median one, then those that failed first, then the fullest.
std::vector<size_t> choose_processes(const Report& report) {
  std::vector<size_t> order(report.processes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t index) {
    const ProcessSummary& process = report.processes[index];
    return std::tuple(!same_process(process, report.process),
                      !(report.ranks && same_process(process, report.ranks->median)),
                      process.failed_unix_us.value_or(UINT64_MAX), ~process.peak_requested);
  });
  if (order.size() > kProcessesInFull) order.erase(order.begin() + kProcessesInFull, order.end());
  return order;
}

Json overview(const Report& report) {
  Json rows = Json::array();
  for (const ProcessSummary& process : report.processes) {
    rows.push_back(to_json(process));
    rows.back().erase("command");
    if (report.coverage.one_moment) rows.back()["peak_requested_bytes"] = nullptr;
  }
  return rows;
}

}  // namespace

std::string render_html(Investigation& source) {
  const Report& report = source.report;
  Tables tables;
  Json processes = Json::array();
  for (const size_t index : choose_processes(report)) {
    if (processes.empty()) {
      processes.push_back(describe_process(source, kMainDetail, tables));
    } else {
      Investigation other = investigate_member(source.members[index], {});
      processes.push_back(describe_process(other, kOtherDetail, tables));
    }
    processes.back()["index"] = index;
  }
  return wrap({{"overview", overview(report)},
               {"ranks_text", section_text(print_ranks, report)},
               {"processes", std::move(processes)},
               {"tables", std::move(tables).finish()}},
              render_text(report, {}));
}

std::string render_diff_html(const Json& diff, Investigation& a, Investigation& b) {
  Tables tables;
  Json processes = Json::array();
  for (Investigation* side : {&a, &b}) processes.push_back(describe_process(*side, kDiffDetail, tables));
  Page text({});
  text.prose({diff["summary"]});
  return wrap({{"diff", diff}, {"processes", std::move(processes)}, {"tables", std::move(tables).finish()}},
              std::move(text).finish());
}

}  // namespace whyoom
