// Settings that change where a pool puts its blocks.
#include <fmt/core.h>

#include <algorithm>

#include "analyzer/explain/advice/adviser.h"

namespace whyoom {
namespace {

using Kind = Alternative::Kind;

// With less of the pool to spare, the job is unlikely to finish the step.
constexpr uint64_t kComfortablePercent = 5;
constexpr Version kTensorFlowHasAsync{2, 5};

// What the framework's own message, or the usual answer on a forum, tells people to try.
bool is_often_quoted(Kind kind) {
  return kind == Kind::kExpandable || kind == Kind::kMaxSplit || kind == Kind::kGrowth;
}

bool is_worth_trying(Kind kind, Cause cause) {
  if (kind == Kind::kNotExpandable || kind == Kind::kRounding) return false;
  return kind == Kind::kExpandable || kind == Kind::kUndo || kind == Kind::kPreallocation ||
         cause == Cause::kFragmentation;
}

// How much the live tensors and the request exceed all that the pool could have. No placement makes up for that.
std::optional<uint64_t> excess(const Adviser& adviser) {
  const RefusedRequest& request = adviser.request;
  const auto& stated = adviser.scene.device.stated;
  if (!request.requested || !adviser.knows(RowKind::kLiveTensors) || (stated && !stated->has_allocated()))
    return std::nullopt;
  uint64_t most = adviser.knows(RowKind::kFree) && adviser.knows(RowKind::kHoles)
                      ? adviser.held() + adviser.row(RowKind::kFree)
                      : kUnlimited;
  // A limit that a region can be rounded up past may not hold.
  if (request.limit != 0 &&
      (!uses_bfc(request.framework) || adviser.pool.config(0).region_unit < kMiB || request.limit % (2 * kMiB) == 0))
    most = std::min(most, request.limit);
  const uint64_t needed =
      adviser.row(RowKind::kLiveTensors, adviser.pool.framework) + std::min(*request.requested, kUnlimited / 2);
  return needed > most ? std::optional(needed - most) : std::nullopt;
}

void rule_out_all(Adviser& adviser, const std::vector<Alternative>& changes, uint64_t missing) {
  const auto quoted = std::ranges::find_if(changes, is_often_quoted, &Alternative::kind);
  const std::string what = quoted != changes.end() ? quoted->variant.name + ", or any other way to place blocks"
                                                   : "Any other way to place blocks";
  adviser.wont_help.push_back(fmt::format(
      "{}: the live tensors and this request exceed what the pool could have by {}.", what, format_bytes(missing)));
}

void judge(Adviser& adviser, const Alternative& change, const Outcome& outcome) {
  const Verdict& verdict = adviser.report.verdict;
  const bool thin = outcome.spare && *outcome.spare < *outcome.capacity / 100 * kComfortablePercent;
  const bool only_delays = verdict.pattern == "leak" ||
                           (thin && verdict.cause != Cause::kFragmentation && verdict.cause != Cause::kCapacity);
  if (outcome.stop) {
    // An earlier request of TensorFlow's may be for a workspace that it can do without.
    const bool is_sure =
        !adviser.replayer.facts().room_is_guessed && !(outcome.stop->earlier && adviser.pool.framework == "tensorflow");
    if (is_often_quoted(change.kind) && is_sure) adviser.rule_out(change.variant.name, outcome);
  } else if (only_delays) {
    if (is_often_quoted(change.kind)) adviser.rule_out(change.variant.name + ", beyond delaying the failure", outcome);
  } else if (thin && verdict.cause == Cause::kCapacity) {
    adviser.last_resorts.push_back(Adviser::remedy(change, &outcome, ", which may only delay the failure"));
  } else {
    adviser.best.push_back(Adviser::remedy(change, &outcome));
  }
}

bool hole_lies_elsewhere(const Adviser& adviser) {
  const std::optional<Fragmentation>& map = adviser.scene.device.fragmentation;
  if (!map || map->largest_hole < adviser.request.requested) return false;
  const auto own = map->largest_hole_by_lane.find(adviser.request.lane);
  return own == map->largest_hole_by_lane.end() || own->second < adviser.request.requested;
}

void suggest_untried(Adviser& adviser, const std::vector<Alternative>& changes) {
  if (adviser.report.verdict.cause != Cause::kFragmentation) return;
  const auto likely = std::ranges::find_if(changes, [](const Alternative& change) {
    return change.kind != Kind::kGrowth && change.kind != Kind::kCollection;
  });
  if (likely == changes.end()) return;
  const bool may_be_too_old = likely->kind == Kind::kExpandable && !adviser.pool.version;
  adviser.best.push_back(Adviser::remedy(*likely, nullptr, may_be_too_old ? ", with PyTorch 2.1 or later" : ""));
}

void suggest_drivers_pool(Adviser& adviser) {
  const RecordedPool& pool = adviser.pool;
  const auto set = [&](const std::string& name, const std::string& value) {
    if (adviser.setting(name) == value) return;
    adviser.best.push_back(
        {fmt::format("Set {}, so that the driver can join holes (not replayed).", assignment(name, value)),
         {{name, value}}});
  };
  if (adviser.scene.history.catalog->heaps[pool.heap].memory() == trace::STREAM_ORDERED) return;
  if (pool.framework == "tensorflow" && (!pool.version || *pool.version >= kTensorFlowHasAsync)) {
    set("TF_GPU_ALLOCATOR", "cuda_malloc_async");
  } else if (pool.framework == "jax") {
    set("XLA_PYTHON_CLIENT_ALLOCATOR", "cuda_async");
  } else if (pool.framework == "cupy") {
    adviser.suggest(
        "Call cupy.cuda.set_allocator(cupy.cuda.MemoryAsyncPool().malloc) first, so that the driver can join holes "
        "(not replayed).");
  }
}

}  // namespace

void advise_on_settings(Adviser& adviser) {
  const Cause cause = adviser.report.verdict.cause;
  const std::optional<Fragmentation>& map = adviser.scene.device.fragmentation;
  const bool expandable = adviser.pool.config(adviser.scene.moment.time).expandable || (map && map->expandable);
  std::vector<Alternative> changes = list_alternatives(adviser.pool, adviser.scene.moment.time);
  if (expandable) {
    adviser.wont_help.emplace_back(
        "expandable_segments:True, which PyTorch's message suggests: it is already in force.");
    std::erase_if(changes, [](const Alternative& change) {
      return change.kind == Kind::kExpandable || change.kind == Kind::kMaxSplit;
    });
  }
  if (const std::optional<uint64_t> missing = excess(adviser); missing && cause != Cause::kFragmentation) {
    if (!expandable && !changes.empty()) rule_out_all(adviser, changes, *missing);
    return;
  }
  std::erase_if(changes, [&](const Alternative& change) { return !is_worth_trying(change.kind, cause); });
  std::vector<Variant> variants;
  std::ranges::transform(changes, std::back_inserter(variants), &Alternative::variant);
  const std::vector<Outcome> outcomes = adviser.replay(adviser.replayer, variants);
  if (outcomes.empty()) return suggest_untried(adviser, changes);

  // One setting that works is enough. They are listed with the safest first, which wins unless it leaves far less.
  std::optional<size_t> winner;
  for (size_t index = 0; index < outcomes.size(); ++index) {
    if (outcomes[index].stop) continue;
    if (!winner || outcomes[index].spare.value_or(0) / 2 > outcomes[*winner].spare.value_or(0)) winner = index;
  }
  for (size_t index = 0; index < outcomes.size(); ++index) {
    if (outcomes[index].stop || index == winner) judge(adviser, changes[index], outcomes[index]);
  }
}

void advise_on_holes(Adviser& adviser) {
  const std::optional<Fragmentation>& map = adviser.scene.device.fragmentation;
  if (hole_lies_elsewhere(adviser)) {
    if (!adviser.report.verdict.fixes.empty()) return;
    const auto widest =
        std::ranges::max_element(map->largest_hole_by_lane, {}, [](const auto& lane) { return lane.second; });
    const trace::Lane& lane = adviser.scene.history.catalog->lanes[widest->first];
    return adviser.suggest(
        lane.pool_high() != 0 || lane.pool_low() != 0
            ? "Let the CUDA graphs share one pool, with torch.cuda.graph(graph, pool=other.pool()), or capture fewer "
              "shapes."
            : "Allocate these tensors on one stream: a stream never lends its free blocks to another.");
  }
  if (std::ranges::none_of(adviser.best, [](const Remedy& fix) { return fix.replay.has_value(); }))
    suggest_drivers_pool(adviser);
  const bool named = map && !map->pins.empty() && map->pins.front().frame;
  adviser.last_resorts.push_back(
      {fmt::format("Allocate {} before the large ones that come and go.",
                   named ? "the lasting blocks of " + map->pins.front().frame->location() : "lasting blocks")});
}

}  // namespace whyoom
