#include "viewer/text/ranks.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "analyzer/compare/ranks.h"
#include "viewer/json/values.h"
#include "viewer/wording/wording.h"

namespace whyoom {
namespace {

constexpr size_t kDifferencesShown = 3;
constexpr size_t kMisplacementsShown = 3;
constexpr size_t kProcessesShown = 8;

// "rank 3", "ranks 1-3, 5"
std::string list_ranks(const std::vector<uint32_t>& ranks) {
  std::vector<std::string> spans;
  for (size_t begin = 0, end = 0; begin < ranks.size(); begin = ++end) {
    while (end + 1 < ranks.size() && ranks[end + 1] == ranks[end] + 1) ++end;
    spans.push_back(begin == end ? fmt::format("{}", ranks[begin]) : fmt::format("{}-{}", ranks[begin], ranks[end]));
  }
  return fmt::format("{} {}", ranks.size() == 1 ? "Rank" : "Ranks", fmt::join(spans, ", "));
}

std::string describe_failures(const Report& report) {
  const Ranks& ranks = *report.ranks;
  const size_t count = report.processes.size();
  if (!ranks.first_failed) return fmt::format("None of the {} processes ran out of memory.", count);
  const ProcessSummary& failed = *ranks.first_failed;
  const std::string who = failed.host.empty() ? fmt::format("Rank {}", failed.rank)
                                              : fmt::format("Rank {} on {}", failed.rank, failed.host);
  if (!ranks.lead_us) return fmt::format("{} is the only one of {} that ran out of memory.", who, count);
  return fmt::format("{} of {} ran out of memory. {} was first{}.", ranks.failed_count, count, who,
                     report.coverage.one_moment ? " to say so"
                     : *ranks.lead_us != 0      ? ", by " + format_duration(*ranks.lead_us)
                                                : "");
}

void print_differences(Page& page, const Report& report) {
  const Ranks& ranks = *report.ranks;
  if (ranks.median.peak_requested == 0 || report.coverage.one_moment) return;
  page.prose({fmt::format("Rank {} peaked at {}; the median of the others, rank {}, at {}.", report.process.rank,
                          format_bytes(report.process.peak_requested), ranks.median.rank,
                          format_bytes(ranks.median.peak_requested))},
             {"  "});
  for (const auto& [where, bytes, median_bytes] : first(ranks.differences, kDifferencesShown)) {
    if (bytes <= median_bytes + report.process.peak_requested / 100) break;
    page.row({{fmt::format("  {:>10}  {}  ", "+" + format_bytes(bytes - median_bytes), name_of(where))},
              {where.frames.empty() ? "" : where.frames.front().source, Ink::kAccent}});
  }
}

std::string describe(const Misplacement& found) {
  const bool one = found.ranks.size() == 1;
  const char* verb =
      found.works_there ? (one ? "works" : "work") : (one ? "also has a context" : "also have a context");
  return fmt::format("{} {} on rank {}'s GPU (GPU {} of {}){}{}.", list_ranks(found.ranks), verb, found.owner,
                     found.device, found.host, found.bytes != 0 ? ", with up to " + format_bytes(found.bytes) : "",
                     found.line ? ", from " + location_of(*found.line) : "");
}

}  // namespace

void print_ranks(Page& page, const Report& report) {
  if (!report.ranks) return;
  page.heading("Ranks");
  page.prose({describe_failures(report)}, {"  "});
  print_differences(page, report);
  const std::vector<Misplacement>& misplaced = report.ranks->misplaced;
  for (const Misplacement& found : first(misplaced, kMisplacementsShown)) page.prose({describe(found)}, {"  "});
  if (misplaced.size() > kMisplacementsShown)
    page.line("  The like holds on {}.", format_count(misplaced.size() - kMisplacementsShown, "more GPU"));
}

void print_processes(Page& page, const Report& report) {
  if (report.processes.size() < 2) return;
  std::vector<ProcessSummary> processes = report.processes;
  if (processes.size() > kProcessesShown) {
    std::ranges::stable_sort(processes, {}, [](const ProcessSummary& process) {
      return std::pair(process.failed_unix_us.value_or(UINT64_MAX), ~process.peak_requested);
    });
  }
  page.heading("Processes (choose with --rank, or name one trace)");
  for (const ProcessSummary& process : first(processes, kProcessesShown)) {
    page.row({{fmt::format("  rank {:<4} {:<12} {:<14}  {}  ", process.rank,
                           process.pid != 0 ? fmt::format("pid {}", process.pid) : "",
                           process.peak_requested != 0 && !report.coverage.one_moment
                               ? fmt::format("peak {:>9}", format_bytes(process.peak_requested))
                               : "",
                           process.host)},
              {process.failed ? "failed" : "", Ink::kAlarm}});
  }
  if (processes.size() > kProcessesShown) page.line("  and {} more", processes.size() - kProcessesShown);
}

void add_ranks(Json& json, const Report& report) {
  json["ranks"] = nullptr;
  if (!report.ranks) return;
  const Ranks& ranks = *report.ranks;
  Json differences = Json::array();
  for (const auto& [where, bytes, median_bytes] : ranks.differences) {
    differences.push_back({{"name", name_of(where)},
                           {"bytes", bytes},
                           {"median_bytes", median_bytes},
                           {"frames", to_json(where.frames)}});
  }
  Json misplaced = Json::array();
  for (const Misplacement& found : ranks.misplaced) {
    misplaced.push_back({{"kind", found.works_there ? "works_there" : "stray_context"},
                         {"ranks", found.ranks},
                         {"owner_rank", found.owner},
                         {"host", found.host},
                         {"device", found.device},
                         {"uuid", found.uuid},
                         {"bytes", found.bytes},
                         {"frame", to_json(found.line)}});
  }
  json["ranks"] = {{"count", report.processes.size()},
                   {"failed_count", ranks.failed_count},
                   {"first_failed", to_json(ranks.first_failed)},
                   {"lead", ranks.lead_us ? Json(seconds(*ranks.lead_us)) : Json()},
                   {"median", to_json(ranks.median)},
                   {"differences", differences},
                   {"misplaced", misplaced}};
}

}  // namespace whyoom
