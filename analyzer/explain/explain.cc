#include "analyzer/explain/explain.h"

#include <algorithm>

#include "analyzer/explain/advice/adviser.h"
#include "analyzer/explain/rules/rules.h"

namespace whyoom {
namespace {

using Findings = std::vector<Finding>;

bool applies(rules::When when, const Facts& job, bool out_of_memory, Depth depth) {
  switch (when) {
    case rules::kUndecided:
      return !job.cause;
    case rules::kGpuShortage:
      return !job.cause || (job.failed() && out_of_memory && job.memory.device != kHost);
    default:
      return depth != Depth::kCause && (job.failed() ? out_of_memory : when == rules::kAnyJob);
  }
}

bool grows_without_end(const Finding& finding) {
  return (finding.pattern == "leak" && finding.growth) || finding.pattern == "reference_cycle";
}

// Whether the pattern is what has to change. Beside a cause of its own, the bulk of the job's memory is not.
bool leads(const Finding& finding, const Facts& job) {
  switch (*job.cause) {
    case Cause::kCapacity:
      return finding.weight >= Weight::kBulk;
    case Cause::kOtherProcess:
      return finding.weight == Weight::kTrapped && finding.cause == job.cause;
    case Cause::kOutsideAllocator:
      return finding.weight >= Weight::kChange && at_least(finding.bytes, 30, job.memory.total_bytes);
    case Cause::kConfiguredLimit:
      // Any cap is too low for growth without end, and a higher one would do for all else.
      return grows_without_end(finding) && finding.weight >= Weight::kChange &&
             at_least(finding.bytes, 20, job.pool_size());
    case Cause::kFragmentation:
      // A larger step that would fit with room to spare fails for the holes alone.
      if (finding.weight == Weight::kChange && !grows_without_end(finding) && finding.pattern != "growing_cache" &&
          !at_least(job.phases().demand, 90, job.need.held + job.need.free))
        return false;
      [[fallthrough]];
    default:
      if (finding.weight == Weight::kUnusual) return at_least(finding.bytes, 50, job.pool_size());
      return finding.weight == Weight::kTrapped ||
             (finding.weight == Weight::kChange && (!job.failed() || at_least(finding.bytes, 20, job.pool_size())));
  }
}

void put_best_first(Findings& findings, const Facts& job) {
  const auto find = [&](std::string_view pattern) { return std::ranges::find(findings, pattern, &Finding::pattern); };
  for (const auto& [better, worse] : rules::kSameBytes) {
    const auto kept = find(better);
    const auto other = find(worse);
    if (kept != findings.end() && other != findings.end() && other->cause != job.cause &&
        at_least(kept->bytes, 30, other->bytes))
      findings.erase(other);
  }
  std::ranges::stable_sort(findings, std::greater(), [&](const Finding& one) {
    const bool first = leads(one, job);
    return std::tuple(first, !first && one.cause == job.cause, first ? one.weight : Weight::kAside, one.bytes);
  });
}

// `basis` is the finding that gave the cause.
Verdict make_verdict(const Finding& basis, Findings& findings, Facts& job) {
  Verdict verdict{*basis.cause, basis.out_of_memory && job.failed(), {}, {}, basis.summary, basis.line, basis.evidence,
                  basis.fixes};
  Finding* best = findings.empty() ? nullptr : &findings.front();
  if (best != nullptr && leads(*best, job)) {
    // There is one cause: holes beside a leak are a leak, and so is a cap that the leak has reached.
    const bool replaced =
        (job.cause == Cause::kFragmentation || job.cause == Cause::kConfiguredLimit) && best->cause != job.cause;
    if (replaced) job.cause = verdict.cause = Cause::kCapacity;
    best->in_verdict = true;
    verdict.pattern = best->pattern;
    verdict.title = best->title;
    verdict.summary =
        job.failed() ? best->summary : Message("verdict.warning", basis.summary, best->title, best->summary);
    verdict.line = best->line;
    if (job.failed() && verdict.cause != Cause::kCapacity)
      verdict.evidence.insert(verdict.evidence.begin(), basis.summary);
    verdict.evidence.insert(verdict.evidence.begin(), best->evidence.begin(), best->evidence.end());
  }
  for (Finding& finding : findings) finding.in_verdict |= finding.cause == verdict.cause;
  if (best == nullptr || !best->in_verdict || best->decisive) return verdict;
  verdict.fixes.append_range(best->fixes);
  // Where a few blocks are most of the bulk, they are the place to start.
  const auto huge = std::ranges::find(findings, "huge_tensor", &Finding::pattern);
  if (verdict.pattern == "activations" && huge != findings.end()) {
    huge->in_verdict = true;
    verdict.evidence.insert(verdict.evidence.begin(), huge->summary);
    if (huge->fixes.size() > 1) verdict.fixes.insert(verdict.fixes.begin(), huge->fixes.front());
  }
  return verdict;
}

Diagnosis make_diagnosis(const Facts& job, Findings findings) {
  const Phases& phases = job.phases();
  Diagnosis diagnosis{.device = job.memory.device,
                      .failed_step = phases.failed_step,
                      .categories = phases.categories,
                      .category_bytes = phases.category_bytes};
  if (phases.counts_steps) {
    diagnosis.steps = phases.steps.all();
    diagnosis.step_count = phases.step();
  }
  for (const Finding& finding : findings) {
    if (finding.growth) diagnosis.growth = finding.growth;
  }
  diagnosis.findings = std::move(findings);
  return diagnosis;
}

}  // namespace

void explain(const Subject& subject, Depth depth, Report& report) {
  Facts job(subject, report);
  Finding basis;
  Findings findings;
  for (const auto& [rule, when] : rules::kRules) {
    rules::Result finding = applies(when, job, basis.out_of_memory, depth) ? rule(job) : std::nullopt;
    if (!finding) continue;
    for (Action& fix : finding->fixes) job.spell(fix.message);
    if (finding->decisive) {
      basis = *finding;
      job.cause = basis.cause;
    }
    // A log may show a cause without its size.
    if (depth != Depth::kCause && finding->bytes != 0) findings.push_back(std::move(*finding));
  }
  put_best_first(findings, job);
  report.verdict = make_verdict(basis, findings, job);
  if (depth != Depth::kCause) report.diagnosis = make_diagnosis(job, std::move(findings));
  if (depth == Depth::kFixes && report.verdict.out_of_memory) report.replays = advise(job, report.verdict);
}

}  // namespace whyoom
