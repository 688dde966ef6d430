// Pinned host memory, which on an integrated GPU competes with the GPU's own pool.
#include <fmt/core.h>

#include <algorithm>

#include "analyzer/explain/advice/adviser.h"

namespace whyoom {
namespace {

constexpr Version kCanSkipRounding{2, 14};
constexpr Version kHasPublicHostRelease{2, 14};
constexpr Version kHasPrivateHostRelease{2, 5};
// A host that refuses this little has nothing left, and a job's own pinned blocks are seldom why.
constexpr uint64_t kTiny = 8 * kMiB;

bool advise_on_sharer(Adviser& adviser) {
  const Scene& scene = adviser.scene;
  for (const auto& [ordinal, card] : scene.history.catalog->devices) {
    if (!card.integrated() || scene.state.device(ordinal).pool.current.reserved < card.total_bytes() / 2) continue;
    const RecordedPool gpu = find_pool(scene.history, scene.state, ordinal);
    if (!advise_on_hoarding(adviser, gpu)) {
      adviser.suggest("Use a smaller batch or model: tensors on this GPU take the host's own memory.");
    } else if (gpu.framework == "tensorflow" && !gpu.config(scene.moment.time).grows) {
      adviser.suggest(
          "Or turn allow_growth on in the config that makes the pool: in a distributed job, tf.train.Server's.");
      adviser.wont_help.emplace_back("allow_growth in the session's config, once a tf.train.Server has made the pool.");
    }
    return true;
  }
  return false;
}

// A log does not say what kind of GPU it was.
void advise_on_possible_sharer(Adviser& adviser) {
  const RecordedPool& pool = adviser.pool;
  if (!uses_bfc(pool.framework) || pool.history->catalog->imports.empty() || adviser.request.requested > kTiny) return;
  for (const Alternative& change : list_alternatives(pool, adviser.scene.moment.time)) {
    if (change.kind != Alternative::Kind::kGrowth) continue;
    const std::string_view also =
        pool.framework == "tensorflow" ? ", or give allow_growth to tf.train.Server, not to the session" : "";
    adviser.best.push_back(
        {fmt::format("If the GPU shares the host's memory, as a Jetson's does, its pool has taken it. {}{}.",
                     change.instruction, also),
         change.environment});
  }
}

void advise_on_torch_cache(Adviser& adviser) {
  const std::optional<Version>& version = adviser.pool.version;
  if (adviser.pool.framework != "pytorch" || !version) return;
  const uint64_t share = std::max(adviser.held() / 10, adviser.request.requested.value_or(1));
  const uint64_t time = adviser.scene.moment.time;
  const std::string key = "pinned_max_round_threshold_mb";
  if (const uint64_t rounding = adviser.row(RowKind::kRounding);
      rounding >= share && *version >= kCanSkipRounding &&
      adviser.pool.torch_settings(time).in_variable.find(key) == std::string::npos) {
    adviser.best.push_back(
        Adviser::remedy(change_torch_settings(adviser.pool, time, Alternative::Kind::kRounding, key + ":1"), nullptr,
                        fmt::format(": rounding to powers of two takes {}", format_bytes(rounding))));
  }
  if (const uint64_t idle = adviser.row(RowKind::kHoles); idle >= share && *version >= kHasPrivateHostRelease) {
    adviser.suggest(fmt::format(
        "Call {}: {} of the pinned cache is idle.",
        *version >= kHasPublicHostRelease ? "torch.accelerator.empty_host_cache()" : "torch._C._host_emptyCache()",
        format_bytes(idle)));
  }
}

std::string more_room(const Adviser& adviser, uint64_t growth) {
  const std::optional<HostLimits>& limits = adviser.scene.device.host_limits;
  if (limits && limits->cgroup_limit && limits->cgroup_usage &&
      *limits->cgroup_usage + growth > *limits->cgroup_limit) {
    return fmt::format("raise the job's memory limit of {} (docker --memory, Slurm --mem)",
                       format_bytes(*limits->cgroup_limit));
  }
  if (limits && limits->lock_limit && adviser.held() <= *limits->lock_limit &&
      adviser.held() + growth > *limits->lock_limit) {
    return fmt::format("raise the lock limit of {} (ulimit -l)", format_bytes(*limits->lock_limit));
  }
  return "give the job more RAM";
}

}  // namespace

void advise_on_pinned(Adviser& adviser) {
  const RefusedRequest& request = adviser.request;
  const uint64_t growth = std::min(std::max(request.growth, request.requested.value_or(0)), kUnlimited);
  if (adviser.pool.framework == "tensorflow" && request.limit != 0 && request.error == 0 &&
      adviser.held() + growth > request.limit) {
    const std::string name = "TF_GPU_HOST_MEM_LIMIT_IN_MB";
    const std::string value = std::to_string(round_up(2 * (adviser.held() + growth), kMiB) / kMiB);
    adviser.best.push_back(
        {fmt::format("Set {} or more, up from {} (not replayed).", assignment(name, value), request.limit / kMiB),
         {{name, value}}});
    return;
  }
  if (advise_on_sharer(adviser)) return;
  advise_on_possible_sharer(adviser);
  advise_on_torch_cache(adviser);
  const std::optional<Frame>& line = adviser.report.verdict.line;
  adviser.suggest(
      fmt::format("Pin less host memory{}, or {}.", line ? " at " + line->location() : "", more_room(adviser, growth)));
}

}  // namespace whyoom
