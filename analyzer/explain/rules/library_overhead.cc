// What this process holds outside its framework's pool.
#include "analyzer/explain/rules/rules.h"

namespace whyoom::rules {

Result library_overhead(const Case& job) {
  if (!job.device().pool || job.device().device == kHost) return std::nullopt;
  Finding finding{"library_overhead", "memory outside the pool"};
  for (const LedgerRow& row : job.device().ledger.rows) {
    const bool outside =
        row.kind == RowKind::kLibrary || row.kind == RowKind::kDriverCache || row.kind == RowKind::kContext;
    if (!outside || row.bytes <= 0) continue;
    finding.bytes += row.bytes;
    finding.evidence.push_back(fmt::format("{} is {}.", format_bytes(row.bytes), row.name));
  }
  // Every job pays for a context.
  const uint64_t avoidable = finding.bytes - std::min(job.row(RowKind::kContext), kGiB);
  if (finding.bytes < job.shortfall() || !at_least(avoidable, 5, job.device().total_bytes)) return std::nullopt;
  finding.summary = fmt::format("This process holds {} outside the framework's pool.", job.share(finding.bytes));
  finding.line = job.blame([](const Survivor& block) { return !block.main; }).line;
  return Suspect{finding, Weight::kAside, Cause::kOutsideAllocator};
}

}  // namespace whyoom::rules
