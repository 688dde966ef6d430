// A cap that the job set on its own pool.
#include "analyzer/explain/rules/rules.h"

namespace whyoom::rules {

Result configured_limit(const Case& job) {
  if (job.cause() != Cause::kConfiguredLimit) return std::nullopt;
  Finding finding{"configured_limit", "a configured limit", job.row(RowKind::kFree), job.report().verdict.summary};
  if (job.row(RowKind::kLiveTensors) != 0) {
    finding.evidence.push_back(fmt::format("Live tensors and the request come to {}.", job.share(job.demand())));
  }
  return Suspect{finding, Weight::kAside, Cause::kConfiguredLimit};
}

}  // namespace whyoom::rules
