// TensorFlow, with Keras.
#include "frameworks/bfc/allocator.h"
#include "frameworks/frameworks.h"

namespace whyoom::frameworks {
namespace {

using enum Role;

constexpr std::string_view kPackages[] = {"tensorflow", "tensorflow_core", "keras", "tf_keras"};

constexpr FrameRule kFrames[] = {
    {"/eager/backprop.py", "^gradient$", {kBackward}},
    {"/optimizers/", "", {kOptimizer}},
    {"/optimizer_v2/", "", {kOptimizer}},
    {"keras/", "^add_weight$", {kWeights}},
    {"/backend/common/variables.py", "^__init__$", {kWeights}},
    {"/ops/resource_variable_ops.py", "^_init_from_args$", {kWeights}},
    {"keras/src/layers/", "^__call__$", {kModel}},
    {"/engine/base_layer", "^__call__$", {kModel}},
    {"keras/", "^(evaluate|predict|(test|predict)_(step|on_batch))$", {.marks = kEvaluates}},
    {"keras/src/saving/", "", {.marks = kSaves}},
    {"/python/checkpoint/", "", {.marks = kSaves}},
    {"/ops/custom_gradient.py", "", {.marks = kRecomputes}},
    {"/distribute/mirrored_", "", {.marks = kReplicates}},
    {"/framework/constant_op.py", "", {.marks = kCopiesIn}},
    {"tensorflow/python/", "", {.marks = kDispatches}},
};

// The ops of a graph are named by their scopes. The last part is the op's type.
constexpr NameRule kOps[] = {
    {R"((^|/)_?\w*Recv\w*($|/))", {kUnknown, kCopiesIn}},  // a copy from another device, for any purpose
    {R"((^|/)(gradient_tape|gradients(_\d+)?)/)", {kBackward}},
    {R"((^|/)(?i:adamw?|adamax|nadam|rmsprop|adagrad|sgd|momentum)(_\d+)?($|/)|ResourceApply)", {kOptimizer}},
    {R"(/Initializer/|/Assign\w*$)", {kWeights}},
    {"_EagerConst$", {.marks = kLoadsData}},
    {R"((Softmax|CrossEntropyWithLogits)(_\d+)?$)", {.marks = kComputesLoss}},
};

constexpr NameRule kNativeFunctions[] = {{"ScratchAllocator|RedzoneAllocator|Autotun", {.marks = kWorkspace}}};

constexpr Library kLibraries[] = {{"libtensorflow", "TensorFlow", true}, {"_pywrap_tensorflow", "TensorFlow", true}};

constexpr Spelling kSpellings[] = {
    {"cap.amount", "{2} MiB ({1:.2f})"},
    {"fix.use_less", "Use a smaller batch, mixed precision or tf.recompute_grad, or spread the model over more GPUs."},
    {"fix.batch.accumulate", "Use a smaller batch, and give the optimizer gradient_accumulation_steps."},
    {"fix.batch.evaluation", "Give it a smaller batch, with validation_batch_size or batch_size."},
    {"fix.recompute", "Recompute them instead: wrap each block in tf.recompute_grad or keras.remat."},
    {"fix.mixed_precision", "They are float32: call keras.mixed_precision.set_global_policy(\"mixed_float16\")."},
    {"fix.slice.logits",
     "If these are logits, use tf.nn.sampled_softmax_loss, or compute the last layer and the loss on a slice of the "
     "rows at a time."},
    {"fix.workspace", "Lower TF_CUDNN_WORKSPACE_LIMIT_IN_MB, or set TF_CUDNN_USE_AUTOTUNE=0."},
    {"fix.data_on_host", "Build a tf.data.Dataset from it under `with tf.device(\"CPU\"):`, and batch that."},
    {"fix.balance", "Keep the loss and the metrics on each replica, and check that the batch size is the global one.",
     kReplicates},
    {"fix.balance",
     "Use tf.distribute.MirroredStrategy, build the model in its scope, and compute the loss on each replica."},
    {"fix.choose_gpu_first", "Call tf.config.set_visible_devices(gpus[local_rank], \"GPU\") before anything else."},
    {"fix.cap_length",
     "Cap the length of the inputs, or batch with Dataset.bucket_by_sequence_length and smaller batches for long "
     "ones."},
    {"fix.drop_models", "Call keras.backend.clear_session() before building the next model."},
    {"fix.stop_keeping", "Stop keeping these tensors, or move them to the host with .numpy()."},
    {"fix.hide_gpus",
     "If TensorFlow only loads data, hide the GPUs from it: tf.config.set_visible_devices([], \"GPU\")."},
};

class TensorFlowAllocator final : public BfcAllocator {
 public:
  constexpr TensorFlowAllocator()
      : BfcAllocator({.family = PoolFamily::kBfc, .has_optional_requests = true, .cap_unit = 2 * kMiB}) {}

  // It leaves a fixed reserve, and its old versions a share.
  bool is_default_limit(uint64_t, uint64_t card, uint64_t unused) const override {
    return unused <= (card < 2 * kGiB ? 300 * kMiB : std::max(1800 * kMiB, card / 100 * 6)) + kDriverSlack;
  }

  void read_config(const RecordedPool& pool, uint64_t time, PoolConfig& config) const override {
    const trace::PoolPolicy& policy = policy_of(pool, time);
    config.grows = policy.grows() && !policy.partitioned();
    config.collects = policy.has_garbage_collection() ? policy.garbage_collection() : pool.may_be_from({2, 0});
    if (!pool.may_be_from({2, 5})) config.first_region = kMiB;
    const bool overshot =
        policy.limit() != 0 && pool.store->device(pool.device).usage.pool.peak.reserved > policy.limit();
    if (pool.version ? pool.is_from({2, 22}) : overshot) config.region_unit = 2 * kMiB;
  }

  std::vector<Alternative> alternatives(const RecordedPool& pool, uint64_t time) const override {
    using enum Alternative::Kind;
    const PoolConfig config = pool.config(time);
    std::vector list{set_variable(config.grows ? kPreallocation : kGrowth, "TF_FORCE_GPU_ALLOW_GROWTH",
                                  config.grows ? "false" : "true")};
    if (!pool.may_be_from({1, 14})) {
      const std::string word = config.grows ? "allow_growth=False" : "allow_growth=True";
      list[0] = {list[0].kind, {{"input.text", word}, word}, spelled("Set gpu_options.{0} in the ConfigProto", word)};
    }
    if (config.grows && !config.collects && pool.may_be_from({2, 0}))
      list.push_back(set_variable(kCollection, "TF_ENABLE_GPU_GARBAGE_COLLECTION", "true"));
    return list;
  }

  Message cap_place(const Adviser& adviser) const override {
    return spelled(adviser.job.request.device == kHost ? "TF_CPU_BFC_MEM_LIMIT_IN_MB"
                   : !adviser.pool.may_be_from({2, 0})
                       ? "gpu_options.per_process_gpu_memory_fraction"
                       : "memory_limit in tf.config.LogicalDeviceConfiguration, or per_process_gpu_memory_fraction");
  }

  Alternative raise_cap(const Adviser& adviser, Cap present, Cap wanted) const override {
    return {Alternative::Kind::kNoCap,
            {},
            spelled("Raise the cap from {0} MiB ({1:.2f}) to {2} MiB ({3:.2f}), with {4}", present.bytes / kMiB,
                    present.fraction, wanted.bytes / kMiB, wanted.fraction, cap_place(adviser))};
  }

  void advise_on_drivers_pool(Adviser& adviser) const override {
    if (adviser.pool.may_be_from({2, 5}))
      suggest_variable(adviser, "TF_GPU_ALLOCATOR", "cuda_malloc_async", ", so that the driver can join holes");
  }

  bool release_idle(Adviser& adviser, const RecordedPool& holder, const Message& reason) const override {
    BfcAllocator::release_idle(adviser, holder, reason);
    if (adviser.job.request.device != kHost || holder.config(adviser.job.moment.time).grows) return true;
    adviser.suggest(
        spelled("Or turn allow_growth on in the config that makes the pool: in a distributed job, tf.train.Server's."));
    adviser.wont_help.push_back(
        spelled("allow_growth in the session's config, once a tf.train.Server has made the pool."));
    return true;
  }

  bool raise_pinned_cap(Adviser& adviser) const override {
    const RefusedRequest& request = adviser.job.request;
    const uint64_t needed = adviser.held() + std::min(adviser.job.need.growth, kUnlimited);
    if (request.limit == 0 || request.error != 0 || needed <= request.limit) return false;
    const Alternative change =
        set_variable({}, "TF_GPU_HOST_MEM_LIMIT_IN_MB", std::to_string(round_up(2 * needed, kMiB) / kMiB));
    adviser.best.push_back(Adviser::tried(change, nullptr, spelled(" or more, up from {0}", request.limit / kMiB)));
    return true;
  }

 private:
  std::string_view cap_settings() const override { return "memory_limit or per_process_gpu_memory_fraction"; }
  std::string_view other_way_to_grow() const override {
    return ", or give allow_growth to tf.train.Server, not to the session";
  }
};

constinit const TensorFlowAllocator kAllocator;

}  // namespace

const Framework kTensorFlow{.name = "tensorflow",
                            .title = "TensorFlow",
                            .packages = kPackages,
                            .frames = kFrames,
                            .ops = kOps,
                            .native_functions = kNativeFunctions,
                            .libraries = kLibraries,
                            .foreign_files = "/__autograph_generated_file",
                            .out_of_memory_error = "ResourceExhaustedError",
                            .spellings = kSpellings,
                            .allocator = &kAllocator};

}  // namespace whyoom::frameworks
