// A library, or a second framework, was refused memory that a pool had taken and was not using.
#include "analyzer/explain/rules/rules.h"

namespace whyoom::rules {

Result starved_library(const Case& job) {
  const RefusedRequest& failure = *job.report().failure;
  if (failure.device == kHost || job.cause() != Cause::kOutsideAllocator) return std::nullopt;
  const PoolReport* fullest = nullptr;
  uint64_t idle = 0;
  for (const PoolReport& pool : job.device().pools) {
    const uint64_t unused = pool.idle();
    if (pool.heap == failure.heap || unused <= idle) continue;
    fullest = &pool;
    idle = unused;
  }
  if (fullest == nullptr || idle < job.shortfall() || !at_least(idle, 2, job.device().total_bytes)) return std::nullopt;

  Finding finding{"starved_library", "a pool that starves a library", idle};
  finding.summary =
      fmt::format("The {} pool keeps {} that no tensor uses, and {} cannot draw on it.", fullest->framework,
                  job.share(idle), failure.by_pool ? failure.framework : failure.where.library);
  if (!failure.where.frames.empty()) finding.line = failure.where.frames.front();
  finding.evidence.push_back(fmt::format("The pool has reserved {}, and its tensors take {}.",
                                         format_bytes(fullest->held()), format_bytes(fullest->in_use())));
  return Suspect{finding, Weight::kAside, Cause::kOutsideAllocator};
}

}  // namespace whyoom::rules
