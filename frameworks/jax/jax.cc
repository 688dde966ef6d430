// JAX, with Flax and optax.
#include <fmt/core.h>

#include "frameworks/bfc/allocator.h"
#include "frameworks/frameworks.h"

namespace whyoom::frameworks {
namespace {

using enum Role;

constexpr std::string_view kPackages[] = {"jax", "jaxlib", "flax", "optax"};

constexpr FrameRule kFrames[] = {
    {"jax/_src/interpreters/ad.py", "^backward_pass3?$", {kBackward}},
    {"optax/", "", {kOptimizer}},
    {"flax/", "^(init|__init__)$", {kWeights}},
    {"flax/", "^__call__$", {kModel}},
    {"jax/_src/api.py", "^_vjp$", {kModel}},
    {"jax/_src/api.py", "^device_put$", {.marks = kCopiesIn}},
    {"jax/_src/numpy/", "^(as)?array$", {.marks = kCopiesIn}},
    {"jax/_src/nn/functions.py", "softmax$", {.marks = kComputesLoss}},
    {"jax/_src/", "", {.marks = kDispatches}},
};

constexpr Library kLibraries[] = {{"xla_cuda_plugin", "JAX", true}};

constexpr Spelling kSpellings[] = {
    {"cap.amount", "{1:.2f} ({0:size})"},
    {"fix.use_less", "Use a smaller batch, jax.checkpoint or donate_argnums, or shard the arrays over more GPUs."},
    {"fix.batch.accumulate", "Use a smaller batch, and accumulate gradients over several with optax.MultiSteps."},
    {"fix.recompute", "Recompute them instead: wrap each block in jax.checkpoint."},
    {"fix.inspect_buffer", "See what the buffer holds with jax.jit(f).lower(*args).compile().memory_analysis()."},
    {"fix.fused_attention",
     "If these are attention scores, use jax.nn.dot_product_attention(implementation=\"cudnn\")."},
    {"fix.slice",
     "Work on a slice of it at a time with jax.lax.map(f, xs, batch_size=...), and check that its shape is what you "
     "meant."},
    {"fix.shard", "Shard it across GPUs with jax.sharding, and pass donate_argnums for the state."},
    {"fix.workspace", "Add --xla_gpu_autotune_level=0 to XLA_FLAGS."},
    {"fix.data_on_host", "Keep the data in NumPy arrays, and pass one batch at a time."},
    {"fix.balance", "Give large arrays a NamedSharding: without one, an array lives on the first GPU alone."},
    {"fix.choose_gpu_first", "Call jax.distributed.initialize(local_device_ids=[local_rank]) before anything else."},
    {"fix.cap_length", "Cap the length of the inputs, or pad to a few buckets, with smaller batches for long ones."},
    {"fix.checkpoint_on_host", "Keep the checkpoint's copy on the host with jax.device_get."},
    {"fix.stop_keeping", "Stop keeping these arrays, or move them to the host with jax.device_get."},
};

class JaxAllocator final : public BfcAllocator {
 public:
  constexpr JaxAllocator() : BfcAllocator({.family = PoolFamily::kBfc, .leaves_a_share = true}) {}

  // It takes three quarters.
  bool is_default_limit(uint64_t limit, uint64_t card, uint64_t) const override { return at_least(limit, 74, card); }

  void read_config(const RecordedPool& pool, uint64_t time, PoolConfig& config) const override {
    const trace::PoolPolicy& policy = policy_of(pool, time);
    config.grows = policy.grows() && !policy.partitioned();
    config.collects = policy.garbage_collection();
    config.partitions = policy.partitioned() || (config.grows && pool.is_from({0, 11}));
    const bool extends = policy.grows() && policy.partitioned();
    config.top_down = extends || pool.is_from({0, 12});
    const bool has_fraction = std::ranges::any_of(
        pool.store->settings, [](const TimedSetting& timed) { return timed.setting.name().ends_with("MEM_FRACTION"); });
    if (extends || (config.top_down && config.grows && !has_fraction))
      config.flexible_start = round_up(config.card_bytes / 4 * 3, 2 * kMiB);
  }

  std::vector<Alternative> alternatives(const RecordedPool& pool, uint64_t time) const override {
    using enum Alternative::Kind;
    const bool grows = pool.config(time).grows;
    return {set_variable(grows ? kPreallocation : kGrowth, "XLA_PYTHON_CLIENT_PREALLOCATE", grows ? "true" : "false")};
  }

  Message cap_place(const Adviser& adviser) const override { return {"input.text", variable(adviser)}; }

  Alternative raise_cap(const Adviser& adviser, Cap present, Cap wanted) const override {
    Alternative change =
        set_variable(Alternative::Kind::kNoCap, variable(adviser), fmt::format("{:.2f}", wanted.fraction));
    change.instruction = spelled("{0}, up from {1:.2f}", change.instruction, present.fraction);
    return change;
  }

  void advise_on_default_cap(Adviser& adviser) const override {
    if (!adviser.setting(variable(adviser)).empty()) return;
    adviser.last_resorts.push_back(
        {spelled("Before 0.12, JAX uses only 75% of a card unless {0} says otherwise. If it is not set, try 0.90.",
                 variable(adviser))});
  }

  void advise_on_drivers_pool(Adviser& adviser) const override {
    suggest_variable(adviser, "XLA_PYTHON_CLIENT_ALLOCATOR", "cuda_async", ", so that the driver can join holes");
  }

 private:
  std::string_view cap_settings() const override { return "a lower memory fraction"; }

  // JAX refuses to start with both names.
  static std::string variable(const Adviser& adviser) {
    const std::string old_name = "XLA_PYTHON_CLIENT_MEM_FRACTION";
    const bool old = !adviser.setting(old_name).empty() || !adviser.pool.may_be_from({0, 5});
    return old && adviser.setting("XLA_CLIENT_MEM_FRACTION").empty() ? old_name : "XLA_CLIENT_MEM_FRACTION";
  }
};

constinit const JaxAllocator kAllocator;

}  // namespace

const Framework kJax{.name = "jax",
                     .title = "JAX",
                     .packages = kPackages,
                     .frames = kFrames,
                     .libraries = kLibraries,
                     .spellings = kSpellings,
                     .allocator = &kAllocator};

}  // namespace whyoom::frameworks
