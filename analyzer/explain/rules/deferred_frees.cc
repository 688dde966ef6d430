// Blocks that the job has let go of, and that the pool holds back for another stream.
#include "analyzer/explain/rules/rules.h"

namespace whyoom::rules {

Result deferred_frees(const Case& job) {
  const uint64_t waiting = job.row(RowKind::kWaiting);
  const uint64_t pool = job.device().held();
  if (waiting < job.shortfall() || !at_least(waiting, 5, pool)) return std::nullopt;
  const Blame blame = job.blame_waiting();
  Finding finding{"deferred_frees", "frees that wait on a stream", waiting, {}, blame.line};
  finding.summary = fmt::format("The job has freed {}, which the pool holds back until another stream is done with it.",
                                job.share(waiting));
  if (blame.count != 0) {
    finding.evidence.push_back(fmt::format("{} made {} of that, in {}.", blame.name, format_bytes(blame.line_bytes),
                                           format_count(blame.line_count, "block")));
  }
  job.advise(finding,
             {.any = "Synchronise the streams before allocating more.",
              .pytorch = "In place of Tensor.record_stream, make the tensor's own stream wait_stream() for the "
                         "other before you drop it."});
  if (job.uses("distributed/fsdp/")) job.advise(finding, {.pytorch = "Keep FSDP's limit_all_gathers=True."});
  return Suspect{finding, at_least(waiting, 20, pool) ? Weight::kTrapped : Weight::kAside};
}

}  // namespace whyoom::rules
