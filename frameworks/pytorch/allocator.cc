// What can be changed about PyTorch's caching allocator, and how.
#include <algorithm>
#include <ranges>

#include "analyzer/whatif/pool_model.h"
#include "frameworks/pytorch/pytorch.h"

namespace whyoom::frameworks {
namespace {

using Kind = Alternative::Kind;

constexpr char kFraction[] = "per_process_memory_fraction";

class TorchAllocator final : public Allocator {
 public:
  constexpr TorchAllocator() : Allocator({.family = PoolFamily::kCaching}) {}

  std::unique_ptr<PoolModel> make_model() const override { return make_torch_model(); }
  void read_config(const RecordedPool& pool, uint64_t time, PoolConfig& config) const override {
    read_torch_config(pool, time, config);
  }
  void apply(const Variant& variant, PoolConfig& config) const override { apply_torch_variant(variant, config); }

  Variant parse(const RecordedPool& pool, const std::string& text) const override {
    Variant variant{
        .settings = text, .drops = is_in_variable(pool, kFraction) ? kFraction : "", .replaces_settings = true};
    for (const std::string_view prefix : {"PYTORCH_CUDA_ALLOC_CONF=", "PYTORCH_ALLOC_CONF="}) {
      if (variant.settings.starts_with(prefix)) variant.settings.erase(0, prefix.size());
    }
    return variant;
  }

  std::vector<Alternative> alternatives(const RecordedPool& pool, uint64_t time) const override {
    const PoolConfig config = pool.config(time);
    std::vector<Alternative> list;
    const auto add = [&](Kind kind, const std::string& word, const std::string& without = {}) {
      list.push_back(change_torch_settings(pool, time, kind, word, without));
    };
    if (config.expandable) {
      add(Kind::kNotExpandable, "expandable_segments:False");
    } else if (pool.may_be_from({2, 1})) {
      add(Kind::kExpandable, "expandable_segments:True", "max_split_size_mb");  // PyTorch mishandles the two together
      if (!pool.version) list.back().condition = spelled(", with PyTorch 2.1 or later");
    }
    if (config.max_split != kUnlimited) {
      add(Kind::kUndo, "", "max_split_size_mb");
    } else if (!config.expandable && config.large_segment <= 128 * kMiB && pool.may_be_from({1, 10})) {
      add(Kind::kMaxSplit, "max_split_size_mb:128");
    }
    if (std::ranges::max(config.divisions) > 1) {
      add(Kind::kUndo, "", "roundup_power2_divisions");
    } else if (pool.may_be_from({1, 12})) {
      add(Kind::kRounding, "roundup_power2_divisions:4");
    }
    if (config.limit == kUnlimited) return list;
    if (config.collection_threshold == 0 && !config.expandable && pool.may_be_from({1, 12}))
      add(Kind::kCollection, "garbage_collection_threshold:0.6");
    list.push_back({Kind::kNoCap, {.name = spelled("no memory fraction"), .limit = kUnlimited}, {}});
    return list;
  }

  Message cap_place(const Adviser& adviser) const override {
    return spelled(is_in_variable(adviser.pool, kFraction) ? kFraction
                                                           : "the call of torch.cuda.set_per_process_memory_fraction");
  }

  Alternative raise_cap(const Adviser& adviser, Cap present, Cap) const override {
    if (is_in_variable(adviser.pool, kFraction))
      return change_torch_settings(adviser.pool, 0, Kind::kUndo, "", kFraction);
    return {Kind::kNoCap,
            {},
            spelled("Remove {0}, which caps the pool at {1:.2f} of the card", cap_place(adviser), present.fraction)};
  }

  bool release_idle(Adviser& adviser, const RecordedPool& holder, const Message& reason) const override {
    const Message where = before_the_call(adviser.job.request);
    std::vector<Alternative> changes{{Kind::kUndo,
                                      {.name = spelled("torch.cuda.empty_cache()"), .empties_cache = true},
                                      spelled("Call torch.cuda.empty_cache() {0}", where)}};
    // A block that is in use keeps its whole segment, but only its own pages of an expandable one.
    for (Alternative& change : holder.alternatives(adviser.job.moment.time)) {
      if (change.kind != Kind::kExpandable) continue;
      change.variant.empties_cache = true;
      change.variant.name = spelled("{0} with torch.cuda.empty_cache()", change.variant.name);
      change.instruction = spelled("{0}, and call torch.cuda.empty_cache() {1}", change.instruction, where);
      changes.push_back(std::move(change));
    }
    Replayer replayer(holder);
    std::vector<Outcome> outcomes;
    if (adviser.job.request.requested)
      outcomes = adviser.replay(replayer, {std::from_range, std::views::transform(changes, &Alternative::variant)});
    if (outcomes.empty()) {
      adviser.best.push_back(Adviser::tried(changes.front(), nullptr, reason));
      return true;
    }
    if (outcomes.front().stop) adviser.rule_out(spelled("torch.cuda.empty_cache() alone"), outcomes.front());
    const auto works = std::ranges::find_if(outcomes, [](const Outcome& outcome) { return !outcome.stop; });
    if (works != outcomes.end()) adviser.best.push_back(Adviser::tried(changes[works - outcomes.begin()], &*works));
    return works != outcomes.end();
  }

  void advise_on_pinned(Adviser& adviser) const override {
    const Facts& job = adviser.job;
    const RecordedPool& pool = adviser.pool;
    const uint64_t share = std::max(adviser.held() / 10, job.request.requested.value_or(1));
    const std::string key = "pinned_max_round_threshold_mb";
    if (const uint64_t rounding = job.row(RowKind::kRounding);
        rounding >= share && pool.is_from({2, 14}) && !is_in_variable(pool, key)) {
      adviser.best.push_back(Adviser::tried(change_torch_settings(pool, job.moment.time, Kind::kRounding, key + ":1"),
                                            nullptr, spelled(": rounding to powers of two takes {0:size}", rounding)));
    }
    if (const uint64_t idle = job.row(RowKind::kHoles); idle >= share && pool.is_from({2, 5})) {
      adviser.suggest(
          spelled("Call {?0 torch.accelerator.empty_host_cache()|torch._C._host_emptyCache()}: {1:size} of the pinned "
                  "cache is idle.",
                  pool.is_from({2, 14}), idle));
    }
  }

 private:
  static bool is_in_variable(const RecordedPool& pool, std::string_view key) {
    return torch_settings(pool, 0).in_variable.contains(key);
  }
};

constinit const TorchAllocator kOnlyTorchAllocator;

}  // namespace

constinit const Allocator& kTorchAllocator = kOnlyTorchAllocator;

}  // namespace whyoom::frameworks
