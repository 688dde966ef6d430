// Requests that were refused, and that the job did without.
#include "analyzer/explain/rules/rules.h"

namespace whyoom::rules {

Result survived_refusal(const Case& job) {
  const Report& report = job.report();
  if (!report.largest_survived) return std::nullopt;
  const RefusedRequest& largest = *report.largest_survived;
  Finding finding{"survived_refusal", "a refusal that did no harm", largest.requested.value_or(0)};
  finding.summary = fmt::format("The job went on after {}", format_count(report.survived_count, "refused request"));
  if (largest.requested) {
    finding.summary +=
        fmt::format("; the largest, from {}, was for {}", largest.where.name(), format_bytes(finding.bytes));
  }
  finding.summary += '.';
  if (!largest.where.frames.empty()) finding.line = largest.where.frames.front();
  if (largest.harmless) finding.evidence.emplace_back("The caller had a slower way that needs less memory.");
  return Suspect{finding, Weight::kAside, Cause::kNone};
}

}  // namespace whyoom::rules
