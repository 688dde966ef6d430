#include <fmt/core.h>

#include <algorithm>

#include "analyzer/explain/judge.h"
#include "analyzer/units.h"

namespace whyoom {

void Judge::show_host_limits() {
  if (!device_.host_limits) return;
  const HostLimits& limits = *device_.host_limits;
  const auto limit = [](const std::optional<uint64_t>& bytes) { return bytes ? format_bytes(*bytes) : "none"; };
  std::string text;
  if (limits.total && limits.available)
    text = fmt::format("Host RAM: {} available of {}. ", format_bytes(*limits.available), format_bytes(*limits.total));
  const std::string used =
      limits.cgroup_limit && limits.cgroup_usage ? ", with " + format_bytes(*limits.cgroup_usage) + " used" : "";
  verdict_.evidence.push_back(fmt::format("{}Cgroup limit: {}{}. Lock limit: {}.", text, limit(limits.cgroup_limit),
                                          used, limit(limits.lock_limit)));
}

// Returns whether an integrated GPU's pool explains the host's shortage.
bool Judge::blame_sharer(std::string& summary) const {
  const DeviceReport* gpu = scene_.sharer;
  if (gpu == nullptr || !gpu->pool || gpu->pool->current.reserved < gpu->total_bytes / 2) return false;
  const Totals& pool = gpu->pool->current;
  summary += fmt::format(" The host shares its {} with GPU {}, whose pool had reserved {} ({}) and was using {}.",
                         format_bytes(gpu->total_bytes), gpu->device, format_bytes(pool.reserved),
                         format_share(pool.reserved, gpu->total_bytes), format_bytes(pool.allocated));
  if (std::ranges::any_of(gpu->pools,
                          [](const PoolReport& one) { return one.grows == false && one.current.reserved != 0; })) {
    summary += " Memory growth was not in effect.";
  }
  return true;
}

bool Judge::cpu_pool() {
  if (!request_.pageable) return false;
  show_host_limits();
  blame(request_.where);
  if (request_.limit == 0 || growth_ <= headroom_)
    return conclude(Cause::kUndetermined,
                    "TensorFlow's CPU pool could get no more ordinary RAM. It is not GPU memory.");
  verdict_.evidence.push_back(
      fmt::format("The pool held {} and needed {} more.", format_bytes(held_), format_bytes(growth_)));
  return conclude(Cause::kConfiguredLimit,
                  fmt::format("TensorFlow's CPU pool hit its limit of {}. That is ordinary RAM, not GPU memory.",
                              format_bytes(request_.limit)));
}

bool Judge::pinned_host() {
  constexpr uint32_t kInvalidValue = 1;
  constexpr uint32_t kOperatingSystem = 304;
  constexpr uint32_t kUnknownError = 999;
  // Depending on the platform, pages that cannot be locked are reported as any of these. 0 is a pool's own refusal.
  constexpr uint32_t kShortages[] = {0, kInvalidValue, kOutOfMemory, kOperatingSystem, kUnknownError};
  if (request_.device != kHost || std::ranges::count(kShortages, request_.error) == 0) return false;
  if (request_.error == kInvalidValue && request_.call.starts_with("cuMemCreate")) return false;
  if (request_.error != 0) verdict_.evidence.push_back(fmt::format("{} returned {}.", request_.call, error_text()));
  if (request_.limit != 0 && growth_ > headroom_)
    verdict_.evidence.push_back(fmt::format("The pinned pool is capped at {}.", format_bytes(request_.limit)));
  show_host_limits();
  std::string summary = "Pinned host memory was refused, not GPU memory.";
  if (blame_sharer(summary)) return conclude(Cause::kPinnedHost, summary);
  const uint64_t pinned = std::max(device_.driver.current.reserved, device_.main().current.reserved);
  if (pinned != 0 || !device_.stated) summary += fmt::format(" The process had {} pinned.", format_bytes(pinned));
  if (const Holder* top = top_holder()) {
    summary += fmt::format(" {} holds {}.", top->where.name(), format_bytes(top->bytes));
    blame(top->where);
  }
  return conclude(Cause::kPinnedHost, summary);
}

}  // namespace whyoom
