// The host refused, not the GPU.
#include <algorithm>

#include "analyzer/explain/rules/rules.h"

namespace whyoom::rules {
namespace {

std::vector<Message> host_evidence(const Facts& job, std::vector<Message> evidence = {}) {
  if (const std::optional<HostLimits>& limits = job.memory.host_limits) {
    evidence.emplace_back("host.limits", limits->total ? limits->available : std::nullopt, limits->total,
                          limits->cgroup_limit, limits->cgroup_limit ? limits->cgroup_usage : std::nullopt,
                          limits->lock_limit);
  }
  return evidence;
}

bool is_capped(const Facts& job) { return job.request.limit != 0 && job.need.growth > job.need.headroom; }

// An integrated GPU whose pool has taken the host's memory.
std::optional<MemoryState> find_sharer(const Facts& job) {
  for (const auto& [ordinal, card] : job.store.catalog.devices) {
    if (card.integrated() &&
        job.state.device(ordinal).pool.current.reserved >= std::max<uint64_t>(card.total_bytes() / 2, 1))
      return describe_device(job.store, job.state, ordinal, job.moment, &*job.store.refusals.failure);
  }
  return std::nullopt;
}

}  // namespace

Result cpu_pool(const Facts& job) {
  const RefusedRequest& request = job.request;
  if (!request.pageable) return std::nullopt;
  const std::string_view title = title_of(request.framework);
  if (!is_capped(job))
    return decide(Cause::kUndetermined, {"host.cpu_pool", title}, request.where.line(), host_evidence(job));
  Finding finding = decide(Cause::kConfiguredLimit, {"host.cpu_pool.capped", title, request.limit},
                           request.where.line(), host_evidence(job));
  finding.evidence.emplace_back("limit.needed", false, job.need.held, job.need.growth);
  return finding;
}

Result pinned_host(const Facts& job) {
  const RefusedRequest& request = job.request;
  if (request.device != kHost || !is_shortage(kHost, request.call, request.error)) return std::nullopt;
  std::vector<Message> evidence;
  if (request.error != 0) evidence.emplace_back("host.returned", request.call, request.error_name, request.error);
  if (is_capped(job)) evidence.emplace_back("host.pinned.cap", request.limit);
  const uint64_t pinned = std::max(job.memory.driver.current.reserved, job.memory.main().current.reserved);
  Finding finding = named("pinned_host", pinned, decide(Cause::kPinnedHost, {}, {}, host_evidence(job, evidence)));
  if (const std::optional<MemoryState> gpu = find_sharer(job)) {
    const Totals& pool = gpu->main().current;
    const bool preallocates = std::ranges::any_of(
        gpu->pools, [](const PoolReport& one) { return one.grows == false && one.current.reserved != 0; });
    finding.summary = {"host.pinned.shared",      gpu->total_bytes, gpu->device, pool.reserved,
                       gpu->share(pool.reserved), pool.allocated,   preallocates};
    finding.bytes += pool.reserved;
    return finding;
  }
  const Holder* top = job.top_holder();
  finding.summary = {"host.pinned", only_if(pinned != 0 || !job.memory.stated, pinned),
                     top != nullptr ? Message("host.pinned.holder", top->where, top->bytes) : Message()};
  if (top != nullptr) finding.line = top->where.line();
  return finding;
}

}  // namespace whyoom::rules
