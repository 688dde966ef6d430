#include "analyzer/whatif/recorded_pool.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "analyzer/memory/stated.h"
#include "analyzer/memory/unmapped.h"
#include "analyzer/symbols/ownership.h"

namespace whyoom {
namespace {

constexpr char kCudaVariable[] = "PYTORCH_CUDA_ALLOC_CONF";
constexpr char kGeneralVariable[] = "PYTORCH_ALLOC_CONF";
constexpr Version kRoundsOneDivision{2, 4};
constexpr Version kExpandsPrivatePools{2, 5};
constexpr Version kReadsGeneralVariable{2, 10};  // 2.9 recommends it, but its CUDA allocator ignores it
constexpr Version kKeepsLastDivision{2, 10};
constexpr Version kPrefersOldestSegment{2, 12};
constexpr Version kTensorFlowRoundsRegions{2, 22};
constexpr Version kJaxPartitions{0, 11};
constexpr Version kJaxExtendsInPlace{0, 12};
constexpr Version kStartsAtTwoMebibytes{2, 5};

bool was_recorded(const Catalog& catalog) {
  return catalog.imports.empty() || !catalog.process.recorder_version().empty();
}

uint16_t choose_heap(const History& history, const Replay& state, int device) {
  const std::optional<RefusalAt>& fatal = history.refusals.fatal;
  if (fatal && fatal->by_pool && fatal->device == device) return static_cast<uint16_t>(fatal->refusal.heap());
  uint16_t largest = 0;
  state.for_each_heap(device, [&](uint16_t id, const trace::Heap& heap, const HeapState&) {
    if (is_pool(heap) && (largest == 0 || state.footprint(id) > state.footprint(largest))) largest = id;
  });
  return largest;
}

bool is_integrated(const Catalog& catalog, int device) {
  const auto card = catalog.devices.find(device);
  return card != catalog.devices.end() && card->second.integrated();
}

void describe_bfc(const RecordedPool& pool, const trace::PoolPolicy* policy, PoolConfig& config) {
  const trace::PoolPolicy& stated = policy != nullptr ? *policy : trace::PoolPolicy::default_instance();
  const History& history = *pool.history;
  const auto is_from = [&](Version first) { return pool.version && *pool.version >= first; };
  config.family = PoolFamily::kBfc;
  config.grows = stated.grows() && !stated.partitioned();
  if (pool.framework == "tensorflow") {
    config.collects = stated.has_garbage_collection() ? stated.garbage_collection() : !pool.version || is_from({2, 0});
    if (pool.version && !is_from(kStartsAtTwoMebibytes)) config.first_region = kMiB;
    const auto device = history.devices.find(pool.device);
    const bool overshot = device != history.devices.end() && stated.limit() != 0 &&
                          device->second.usage.pool.peak.reserved > stated.limit();
    if (pool.version ? is_from(kTensorFlowRoundsRegions) : overshot) config.region_unit = 2 * kMiB;
    return;
  }
  config.collects = stated.garbage_collection();
  config.partitions = stated.partitioned() || (config.grows && is_from(kJaxPartitions));
  const bool extends = stated.grows() && stated.partitioned();
  config.top_down = extends || is_from(kJaxExtendsInPlace);
  const bool has_fraction = std::ranges::any_of(
      history.settings, [](const TimedSetting& timed) { return timed.setting.name().ends_with("MEM_FRACTION"); });
  if (extends || (config.top_down && config.grows && !has_fraction))
    config.flexible_start = round_up(config.card_bytes / 4 * 3, 2 * kMiB);
}

uint64_t limit_at_failure(const RecordedPool& pool) {
  if (pool.failure == nullptr || pool.failure->refusal.heap() != pool.heap) return kUnlimited;
  RefusedRequest request{.device = pool.device, .limit = pool.failure->refusal.limit()};
  apply_statement(*pool.history, request);
  const auto device = pool.history->devices.find(pool.device);
  if (request.limit == 0 || device == pool.history->devices.end()) return kUnlimited;
  // A log rounds its figures.
  return pool.framework == "pytorch" ? std::max(request.limit, device->second.usage.pool.peak.reserved) : request.limit;
}

std::string find_obstacle(const RecordedPool& pool) {
  const History& history = *pool.history;
  const Catalog& catalog = *history.catalog;
  if (!was_recorded(catalog) && std::ranges::all_of(catalog.imports, &trace::Import::one_moment)) {
    return fmt::format("a {} does not hold the job's requests; record the job with whyoom run",
                       catalog.imports.front().kind());
  }
  if (pool.device == kHost) return "there is no model of pinned host memory";
  if (pool.heap == 0) return fmt::format("no pool of PyTorch, TensorFlow or JAX is seen on GPU {}", pool.device);
  if (is_driver(catalog.heaps[pool.heap]))
    return "the driver places the blocks of cudaMallocAsync, and does not say how";
  if (pool.framework != "pytorch" && !uses_bfc(pool.framework)) {
    return fmt::format("there is no model of {}'s pool", framework_title(pool.framework));
  }
  if (history.lost_events != 0) return fmt::format("the trace lacks {}", format_count(history.lost_events, "event"));
  if (pool.framework != "pytorch" && pool.config(history.last_time).limit == kUnlimited) {
    return "the pool's limit was not recorded";
  }
  return {};
}

}  // namespace

std::optional<Version> framework_version(const Catalog& catalog, std::string_view framework) {
  for (const trace::Framework& found : catalog.frameworks) {
    if (found.name() != framework) continue;
    const char* end = found.version().data() + found.version().size();
    Version version;
    const auto [dot, error] = std::from_chars(found.version().data(), end, version.first);
    if (error == std::errc() && dot != end && std::from_chars(dot + 1, end, version.second).ec == std::errc()) {
      return version;
    }
  }
  return std::nullopt;
}

TorchSettings RecordedPool::torch_settings(uint64_t time) const {
  std::optional<std::string> cuda;
  std::optional<std::string> general;
  TorchSettings settings{kCudaVariable, {}, {}};
  for (const auto& [since, setting] : history->settings) {
    if (setting.name() == kCudaVariable) cuda = setting.value();
    if (setting.name() == kGeneralVariable) general = setting.value();
    if (setting.name() == "allocator_settings" && since <= time) settings.calls.push_back(setting.value());
  }
  // PyTorch ignores the general variable when the other is set, even to nothing.
  if (!cuda && general && (!version || *version >= kReadsGeneralVariable)) {
    settings.variable = kGeneralVariable;
    cuda = std::move(general);
  }
  // Only a recording tells a call from the environment.
  if (!was_recorded(*history->catalog) && !settings.calls.empty()) cuda = settings.calls.back();
  settings.in_variable = cuda.value_or("");
  // PyTorch reads the variable through the same function.
  const auto first_own = std::ranges::find_if(settings.calls, [&](const auto& text) { return text != cuda; });
  settings.calls.erase(settings.calls.begin(), first_own);
  return settings;
}

const trace::PoolPolicy* RecordedPool::policy(uint64_t time) const {
  const trace::PoolPolicy* latest = nullptr;
  for (const auto& [moment, note] : history->notes) {
    if (!note.has_pool_policy() || note.pool_policy().heap() != heap) continue;
    if (latest == nullptr || moment.time <= time) latest = &note.pool_policy();
  }
  return latest;
}

PoolConfig RecordedPool::config(uint64_t time) const {
  PoolConfig config;
  const auto card = history->catalog->devices.find(device);
  if (card != history->catalog->devices.end()) config.card_bytes = card->second.total_bytes();
  const trace::PoolPolicy* stated = policy(time);
  if (framework == "pytorch") {
    if (version) {
      config.release = {.oldest_first = *version >= kPrefersOldestSegment,
                        .one_division_is_exact = *version < kRoundsOneDivision,
                        .private_pools_are_fixed = *version < kExpandsPrivatePools,
                        .above_includes_last = *version < kKeepsLastDivision};
    }
    const TorchSettings settings = torch_settings(time);
    apply_recorded_settings(config, settings.in_variable);
    for (const std::string& text : settings.calls) apply_recorded_settings(config, text);
    const std::string fraction = fmt::format("memory_fraction[{}]", device);
    for (const auto& [since, setting] : history->settings) {
      if (since > time || setting.name() != fraction) continue;
      PoolConfig capped{.card_bytes = config.card_bytes};
      apply_recorded_settings(capped, "per_process_memory_fraction:" + setting.value());
      config.limit = capped.limit;
    }
  } else {
    describe_bfc(*this, stated, config);
  }
  if (stated != nullptr && stated->limit() != 0) config.limit = stated->limit();
  if (config.limit == kUnlimited && (!was_recorded(*history->catalog) || config.family == PoolFamily::kBfc)) {
    config.limit = limit_at_failure(*this);
  }
  return config;
}

std::vector<uint64_t> RecordedPool::change_times() const {
  std::vector<uint64_t> times;
  times.reserve(history->settings.size());
  for (const TimedSetting& change : history->settings) times.push_back(change.time);
  for (const auto& [moment, note] : history->notes) {
    if (note.has_pool_policy() && note.pool_policy().heap() == heap) times.push_back(moment.time);
  }
  std::ranges::sort(times);
  return times;
}

RecordedPool find_pool(const History& history, const Replay& state, int device) {
  RecordedPool pool = describe_pool(history, device, choose_heap(history, state, device));
  if (UnmappedRanges(state, device).bytes_in(pool.heap) != 0)
    pool.cannot_replay = "the job unmaps memory beneath its pool";
  return pool;
}

RecordedPool describe_pool(const History& history, int device, uint16_t heap) {
  const Catalog& catalog = *history.catalog;
  RecordedPool pool{.history = &history, .device = device, .heap = heap};
  pool.framework = catalog.heaps[pool.heap].framework();
  if (pool.framework.empty() && !catalog.frameworks.empty()) pool.framework = catalog.frameworks.front().name();
  pool.version = framework_version(catalog, pool.framework);
  const std::optional<RefusalAt>& fatal = history.refusals.fatal;
  if (fatal && (fatal->device == device || (fatal->device == kHost && is_integrated(catalog, device)))) {
    pool.failure = &*fatal;
  }
  pool.cannot_replay = find_obstacle(pool);
  return pool;
}

}  // namespace whyoom
