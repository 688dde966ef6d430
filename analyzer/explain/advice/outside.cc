// Memory that the refused call could not reach, because another pool or a library had it.
#include <fmt/core.h>

#include <algorithm>

#include "analyzer/explain/advice/adviser.h"
#include "analyzer/symbols/ownership.h"

namespace whyoom {
namespace {

using Kind = Alternative::Kind;

std::string before_the_call(const RefusedRequest& request) {
  const std::vector<Frame>& frames = request.where.frames;
  return frames.empty() || !frames.front().users ? "before the call that failed" : "before " + request.where.location();
}

bool release_torch_cache(Adviser& adviser, const RecordedPool& hoarder, Replayer& replayer, const std::string& idle) {
  std::vector<Alternative> changes{{Kind::kUndo,
                                    {.name = "torch.cuda.empty_cache()", .empties_cache = true},
                                    "Call torch.cuda.empty_cache() " + before_the_call(adviser.request),
                                    {}}};
  // A block that is in use keeps its whole segment, but only its own pages of an expandable one.
  for (Alternative& change : list_alternatives(hoarder, adviser.scene.moment.time)) {
    if (change.kind != Kind::kExpandable) continue;
    change.variant.empties_cache = true;
    change.variant.name += " with torch.cuda.empty_cache()";
    change.instruction += ", and call torch.cuda.empty_cache() " + before_the_call(adviser.request);
    changes.push_back(std::move(change));
  }
  std::vector<Variant> variants;
  if (adviser.request.requested) std::ranges::transform(changes, std::back_inserter(variants), &Alternative::variant);
  const std::vector<Outcome> outcomes = adviser.replay(replayer, variants);
  if (outcomes.empty()) {
    adviser.best.push_back(Adviser::remedy(changes.front(), nullptr, idle));
    return true;
  }
  for (size_t index = 0; index < outcomes.size(); ++index) {
    if (!outcomes[index].stop) {
      adviser.best.push_back(Adviser::remedy(changes[index], &outcomes[index]));
      return true;
    }
    if (index == 0) adviser.rule_out("torch.cuda.empty_cache() alone", outcomes[index]);
  }
  return false;
}

bool turn_growth_on(Adviser& adviser, const RecordedPool& hoarder, Replayer& replayer, const std::string& idle) {
  const std::vector<Alternative> changes = list_alternatives(hoarder, adviser.scene.moment.time);
  const auto growth = std::ranges::find(changes, Kind::kGrowth, &Alternative::kind);
  if (growth != changes.end()) {
    const std::vector<Outcome> outcomes =
        adviser.replay(replayer, adviser.request.requested ? std::vector{growth->variant} : std::vector<Variant>());
    if (outcomes.empty() || !outcomes.front().stop) {
      const std::string reason =
          fmt::format(", so that {} takes memory as it needs it", framework_title(hoarder.framework));
      adviser.best.push_back(Adviser::remedy(*growth, outcomes.empty() ? nullptr : &outcomes.front(), reason));
      return true;
    }
    adviser.rule_out(growth->variant.name, outcomes.front());
  }
  // Its regions double, and are never given back to others.
  adviser.suggest(fmt::format(
      "Cap {}'s pool with {}{}.", framework_title(hoarder.framework),
      hoarder.framework == "jax" ? "a lower memory fraction" : "memory_limit or per_process_gpu_memory_fraction",
      idle));
  return true;
}

void advise_on_overhead(Adviser& adviser) {
  const LedgerRow* largest = nullptr;
  for (const LedgerRow& row : adviser.scene.device.ledger.rows) {
    const bool outside =
        row.kind == RowKind::kLibrary || row.kind == RowKind::kDriverCache || row.kind == RowKind::kContext;
    if (outside && (largest == nullptr || row.bytes > largest->bytes)) largest = &row;
  }
  if (largest == nullptr) return;
  const std::string bytes = format_signed_bytes(largest->bytes);
  const auto set = [&](const std::string& name, const std::string& value, std::string_view reason) {
    if (adviser.setting(name) != value)
      adviser.best.push_back({fmt::format("Set {}{}.", assignment(name, value), reason), {{name, value}}});
  };
  if (largest->name == "NCCL") {
    adviser.suggest(
        fmt::format("Create fewer process groups: each communicator has buffers of its own, {} in all.", bytes));
    set("NCCL_NVLS_ENABLE", "0", ", or lower NCCL_MAX_NCHANNELS, at some cost in bandwidth (not replayed)");
  } else if (largest->name == "stream-ordered cache") {
    adviser.suggest(fmt::format(
        "Call cudaMemPoolTrimTo, or lower cudaMemPoolAttrReleaseThreshold: the driver's pool keeps {} idle.", bytes));
  } else if (largest->name == "graph memory") {
    adviser.suggest(fmt::format("Destroy unused CUDA graphs and call cudaDeviceGraphMemTrim: graphs hold {}.", bytes));
  } else if (largest->name == "driver rounding") {
    adviser.suggest(
        fmt::format("Make fewer, larger allocations: the driver rounds each to 2 MiB, which costs {}.", bytes));
  } else if (largest->kind == RowKind::kContext && adviser.setting("CUDA_MODULE_LOADING") == "EAGER") {
    set("CUDA_MODULE_LOADING", "LAZY", ", so that only the kernels in use are loaded (not replayed)");
  } else if (const std::optional<Frame>& line = adviser.report.verdict.line;
             line && largest->kind == RowKind::kLibrary) {
    adviser.suggest(fmt::format("Free or shrink what {} takes through {}, or allocate it from {}'s pool.",
                                line->location(), largest->name, framework_title(adviser.pool.framework)));
  } else {
    adviser.suggest(fmt::format(
        "Find what takes {} outside the pool: another GPU library, a second framework, or kernels with large local "
        "arrays.{}",
        bytes, adviser.pool.history->catalog->imports.empty() ? "" : " A recording by whyoom run names it."));
  }
}

}  // namespace

bool advise_on_hoarding(Adviser& adviser, const RecordedPool& hoarder) {
  const PoolReport* shown = adviser.scene.device.find_pool(hoarder.heap);
  const Totals totals = shown != nullptr ? Totals{0, shown->in_use(), shown->held()}
                                         : adviser.scene.state.device(hoarder.device).pool.current;
  const uint64_t unused = totals.reserved - std::min(totals.reserved, totals.allocated);
  const RefusedRequest& request = adviser.request;
  const uint64_t growth = std::max(request.growth, request.requested.value_or(0));
  const uint64_t missing =
      request.requested ? growth - std::min(growth, adviser.row(RowKind::kFree)) : totals.reserved / 10;
  // A log may give no figures at all.
  if (totals.reserved != 0 && unused < std::max<uint64_t>(missing, 1)) return false;
  const std::string idle = totals.reserved != 0 ? fmt::format(": {} of the pool is idle", format_bytes(unused)) : "";

  Replayer replayer(hoarder);
  if (hoarder.framework == "pytorch") return release_torch_cache(adviser, hoarder, replayer, idle);
  if (uses_bfc(hoarder.framework)) return turn_growth_on(adviser, hoarder, replayer, idle);
  if (hoarder.framework != "cupy") return false;
  adviser.suggest(
      fmt::format("Call cupy.get_default_memory_pool().free_all_blocks() {}{}.", before_the_call(request), idle));
  return true;
}

void advise_on_outside(Adviser& adviser) {
  if (!adviser.request.by_pool) {
    advise_on_hoarding(adviser, adviser.pool);
    return;
  }
  const PoolReport* rival = nullptr;
  for (const PoolReport& pool : adviser.scene.device.pools) {
    if (pool.framework != adviser.pool.framework && (rival == nullptr || pool.held() > rival->held())) rival = &pool;
  }
  if (rival == nullptr || rival->held() < adviser.row(RowKind::kLibrary)) return advise_on_overhead(adviser);
  if (!advise_on_hoarding(adviser, describe_pool(adviser.scene.history, adviser.request.device, rival->heap))) {
    adviser.suggest(fmt::format("Free {}'s {} before {} needs the card, or give each a GPU of its own.",
                                framework_title(rival->framework), format_bytes(rival->in_use()),
                                framework_title(adviser.pool.framework)));
  } else if (rival->framework == "tensorflow") {
    adviser.suggest(
        "If TensorFlow only loads data, hide the GPUs from it: tf.config.set_visible_devices([], \"GPU\").");
  }
}

}  // namespace whyoom
