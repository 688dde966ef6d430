// A job that did not run out of memory, as far as the input shows.
#include <algorithm>

#include "analyzer/explain/rules/rules.h"
#include "analyzer/fault/fault.h"

namespace whyoom::rules {
namespace {

// Why a failure may have gone unseen.
Message find_doubt(const TraceStore& store) {
  const Coverage& coverage = store.coverage;
  if (store.ending.raised_out_of_memory()) return "doubt.unrecorded";
  if (coverage.one_moment) {
    if (std::ranges::contains(store.ending.exception_types, "MemoryError")) return "doubt.host_memory";
    if (store.refusals.survived_count == 0 && store.warnings.empty()) return "doubt.not_shown";
  } else if (coverage.ends_early) {
    return coverage.recorded ? "doubt.ends_early" : "doubt.not_shown";
  }
  return coverage.pool_hidden && !store.ending.went_well() ? "doubt.pool_hidden" : Message();
}

}  // namespace

Result no_failure(const Facts& job) {
  if (job.failed()) return std::nullopt;
  const Report& report = job.report;
  if (report.fault && report.fault->code != 0) return decide(Cause::kNone, "healthy.kernel_fault");
  if (report.fault && !report.fault->candidates) return decide(Cause::kUndetermined, "doubt.gpu_core");
  if (const Message doubt = find_doubt(job.store)) return decide(Cause::kUndetermined, doubt);
  if (report.recovered_count != 0) return decide(Cause::kNone, {"healthy.recovered", report.recovered_count});
  if (report.survived_count != 0) return decide(Cause::kNone, {"healthy.survived", report.survived_count});
  if (report.coverage.one_moment) return decide(Cause::kNone, "healthy.warnings");
  return decide(Cause::kNone, {"healthy.no_refusal", report.coverage.starts_late});
}

Result survived_refusal(const Facts& job) {
  const std::optional<RefusedRequest>& largest = job.report.largest_survived;
  if (!largest) return std::nullopt;
  Finding finding = pattern("pattern.survived_refusal", largest->requested.value_or(0), Weight::kAside,
                            {"survived.summary", job.report.survived_count, largest->where, largest->requested},
                            largest->where.line());
  finding.cause = Cause::kNone;
  if (largest->harmless) finding.evidence.emplace_back("survived.optional");
  return finding;
}

}  // namespace whyoom::rules
