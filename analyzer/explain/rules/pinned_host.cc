// Pinned host memory ran out, perhaps to a GPU pool that shares the RAM.
#include "analyzer/explain/rules/rules.h"

namespace whyoom::rules {

Result pinned_host(const Case& job) {
  if (job.cause() != Cause::kPinnedHost) return std::nullopt;
  const Verdict& verdict = job.report().verdict;
  Finding finding{"pinned_host", "pinned host memory", job.device().driver.current.reserved, verdict.summary,
                  verdict.line};
  if (const std::optional<Figures>& pool = job.device().pool; pool && pool->current.reserved != 0) {
    finding.evidence.push_back(fmt::format("Tensors asked for {} of the {} that the framework has pinned.",
                                           format_bytes(pool->current.requested),
                                           format_bytes(pool->current.reserved)));
  }
  for (const DeviceReport& device : job.report().devices) {
    if (!device.integrated) continue;
    finding.bytes += device.main().current.reserved;
    finding.evidence.push_back(fmt::format("GPU {} has reserved {} of the same RAM, and uses {}.", device.device,
                                           format_bytes(device.main().current.reserved),
                                           format_bytes(device.main().current.requested)));
  }
  return Suspect{finding, Weight::kAside, Cause::kPinnedHost};
}

}  // namespace whyoom::rules
