// The request itself, or a limit, explains the refusal whatever filled the card.
#include "analyzer/explain/rules/rules.h"

namespace whyoom::rules {

Result other_error(const Facts& job) {
  const RefusedRequest& request = job.request;
  if (is_shortage(request.device, request.call, request.error)) return std::nullopt;
  Finding finding =
      decide(Cause::kUndetermined,
             {"request.other_error", request.call, request.error_name, request.error, job.memory.stated != nullptr},
             request.where.line());
  finding.out_of_memory = false;
  return finding;
}

Result oversized(const Facts& job) {
  constexpr uint64_t kMoreThanAnyCard = 512 * kGiB;
  const uint64_t total = job.memory.total_bytes;
  const uint64_t requested = job.need.requested;
  const auto too_large = [&](const char* key, uint64_t most) {
    const Attribution& where = job.request.where;
    return decide(Cause::kOversizedRequest, {key, only_if(where.is_known(), where), requested, most}, where.line());
  };
  const uint64_t context = job.row(RowKind::kContext);
  const uint64_t usable = less(total, context <= kUsualContext ? context : 0);
  if (total != 0 && requested > usable) return too_large("oversized.card", requested > total ? total : usable);
  if (total == 0 && requested > kMoreThanAnyCard) return too_large("oversized.any_card", 0);
  if (!job.need.default_limit || requested <= job.request.limit || job.is_decisive(job.others_bytes()))
    return std::nullopt;
  // So small a limit is the job's own choice, or what others had left.
  if (!job.need.free_on_card && job.is_decisive(less(total, requested + kUsualContext))) return std::nullopt;
  return too_large("oversized.pool", job.request.limit);
}

Result configured_limit(const Facts& job) {
  const Shortage& need = job.need;
  if (job.request.limit == 0 || need.default_limit || need.growth <= need.headroom) return std::nullopt;
  if (need.free_on_card ? need.free < need.growth : !job.memory.stated) return std::nullopt;
  const bool free_is_known = job.memory.knows(RowKind::kFree);
  Finding finding =
      decide(Cause::kConfiguredLimit, {"limit.cap", job.share(job.request.limit), only_if(free_is_known, need.free),
                                       only_if(need.free_on_card && !free_is_known, job.stated.free_at_start())});
  const PoolReport* pool = job.memory.find_pool(job.request.heap);
  const bool taken_whole = pool != nullptr && pool->grows == false;
  if (need.held != 0 || !job.memory.stated)
    finding.evidence.emplace_back("limit.needed", taken_whole, taken_whole ? pool->current.allocated : need.held,
                                  need.growth);
  return named("configured_limit", job.row(RowKind::kFree), finding);
}

Result quota(const Facts& job) {
  const std::optional<uint64_t> left = job.memory.ledger.quota_left;
  if (!left || *left >= job.need.growth + kDriverSlack || job.need.free < job.need.growth) return std::nullopt;
  return named("configured_limit", job.need.free,
               decide(Cause::kConfiguredLimit, {"limit.quota", *left, job.need.free}));
}

Result card_had_room(const Facts& job) {
  if (!job.request.requested || !job.memory.knows(RowKind::kFree)) return std::nullopt;
  const bool out_of_memory = job.request.error == kOutOfMemory || job.memory.stated;
  if (job.need.free < job.need.growth + (out_of_memory ? kDriverSlack : 0)) return std::nullopt;
  Finding finding = decide(Cause::kUndetermined, {"request.had_room", job.need.free}, job.request.where.line());
  finding.out_of_memory = out_of_memory;
  if (job.memory.total_bytes == 0) finding.evidence.emplace_back("request.maybe_capped");
  return finding;
}

}  // namespace whyoom::rules
