#include "frameworks/pytorch/pytorch.h"
#include "frameworks/frameworks.h"

namespace whyoom::frameworks {
namespace {

using enum Role;

constexpr std::string_view kPackages[] = {"torch"};

constexpr FrameRule kFrames[] = {
    {"torch/autograd/", "^(backward|grad|_engine_run_backward)$", {kBackward}},
    {"torch/autograd/function.py", "^apply", {.marks = kStartsBackward}},
    {"torch/utils/checkpoint.py", "^(backward|unpack_hook)$", {kBackward}},
    {"torch/utils/checkpoint.py", "", {.marks = kRecomputes}},
    {"torch/_tensor.py", "^backward$", {kBackward}},
    {"torch/_functorch/", "^backward$", {kBackward}},
    {"torch/optim/", "", {kOptimizer}},
    {"torch/optim/", "^step$", {.marks = kRunsClosure}},
    // SGD makes its momentum in these functions too.
    {"torch/optim/", "^_(multi|single)_tensor_([^s]|s[^g])", {.marks = kUpdates}},
    {"torch/nn/", "^__init__$", {kWeights}},
    {"torch/nn/parameter.py", "", {kWeights}},
    {"torch/nn/modules/module.py", "^_apply$", {kWeights}},
    {"torch/nn/", "^(_call_impl|forward)$", {kModel}},
    {"torch/nn/modules/module.py", "state_dict$", {.marks = kSaves}},
    {"torch/serialization.py", "", {.marks = kSaves}},
    {"torch/distributed/checkpoint/", "", {.marks = kSaves}},
    {"torch/nn/functional.py", "softmax$|cross_entropy|^nll_loss$", {.marks = kComputesLoss}},
    {"torch/distributed/fsdp/", "", {.marks = kShards}},
    {"torch/nn/parallel/data_parallel.py", "", {.marks = kGathers}},
};

constexpr NameRule kOps[] = {
    {"^aten::(to|_to_copy)$", {.marks = kCopiesIn}},
    {"^aten::.*(softmax|cross_entropy|nll_loss)", {.marks = kComputesLoss}},
};

constexpr NameRule kNativeFunctions[] = {{"run_conv_plan|getCurrentCUDABlasHandle", {.marks = kWorkspace}}};

constexpr Library kLibraries[] = {{"libc10_cuda", "PyTorch", true}, {"libc10", "PyTorch"}, {"libtorch", "PyTorch"}};

constexpr Spelling kSpellings[] = {
    {"cap.amount", "{1:.2f} ({0:size})"},
    {"useless.in_force", "expandable_segments:True, which PyTorch's message suggests: it is already in force."},
    {"fix.use_less",
     "Use a smaller batch, torch.autocast or activation checkpointing, or spread the model over more GPUs."},
    {"fix.no_gradients", "If this pass needs no gradients, run it under torch.inference_mode()."},
    {"fix.recompute",
     "Recompute them instead: call each block through torch.utils.checkpoint.checkpoint(block, x, "
     "use_reentrant=False)."},
    {"fix.mixed_precision", "They are float32: run the forward pass under torch.autocast(\"cuda\", torch.bfloat16)."},
    {"fix.fused_attention", "If these are attention scores, F.scaled_dot_product_attention never builds them."},
    {"fix.fused_optimizer",
     "Create the optimizer with fused=True or foreach=False, so that an update does not copy all parameters at once."},
    {"fix.shard",
     "Shard it across GPUs with torch.distributed.fsdp.fully_shard; its CPUOffloadPolicy also works on one."},
    {"fix.workspace.blas",
     "Lower CUBLAS_WORKSPACE_CONFIG, for instance to :4096:2. Each thread and stream that multiplies matrices gets a "
     "workspace of its own."},
    {"fix.workspace", "Set torch.backends.cudnn.benchmark = False, or cap CUDNN_CONV_WSCAP_DBG (in MiB)."},
    {"fix.data_on_host", "Keep the data on the host, and copy one batch at a time from a DataLoader."},
    {"fix.balance",
     "nn.DataParallel gathers all outputs and keeps the optimizer on one GPU. Use DistributedDataParallel, or compute "
     "the loss inside the wrapped module.",
     kGathers},
    {"fix.choose_gpu_first",
     "Call torch.cuda.set_device(local_rank) before anything else touches CUDA, pass device_id= to init_process_group, "
     "and load checkpoints with torch.load(map_location=\"cpu\")."},
    {"fix.wait_for_stream",
     "In place of Tensor.record_stream, make the tensor's own stream wait_stream() for the other before you drop it."},
    {"fix.limit_gathers", "Keep FSDP's limit_all_gathers=True.", kShards},
    {"fix.share_pool", "Let the graphs share one pool: torch.cuda.graph(graph, pool=first.pool())."},
    {"fix.break_cycle", "Break the cycle that holds them: torch.utils.viz._cycles.warn_tensor_cycles() shows it."},
    {"fix.checkpoint_on_host",
     "Keep the copy on the host: torch.load(map_location=\"cpu\") to load, and .cpu() on each tensor to save."},
    {"fix.results_to_host",
     "If it needs no gradients, run it under torch.inference_mode(), and move each batch's results to the host."},
    {"fix.detach",
     "Something keeps each step's autograd graph, as `total += loss` does. Keep loss.item() or output.detach(), or use "
     "torch.no_grad() where nothing is trained."},
    {"fix.stop_keeping", "Stop keeping these tensors, or move them to the host with .cpu() or .item()."},
};

}  // namespace

const Framework kPyTorch{
    .name = "pytorch",
    .title = "PyTorch",
    .packages = kPackages,
    .frames = kFrames,
    .ops = kOps,
    .native_functions = kNativeFunctions,
    .libraries = kLibraries,
    // Inductor names its files by a hash, in whichever folder TORCHINDUCTOR_CACHE_DIR gives.
    .foreign_files =
        R"(/torchinductor_[^/]*/[a-z2-7]{2}/|/[a-z2-7]{2}/c[a-z2-7]{50,51}\.py$|/include/(ATen|c10|torch)/)",
    .out_of_memory_error = "OutOfMemoryError",
    .spellings = kSpellings,
    .read_op = read_torch_op,
    .allocator = &kTorchAllocator};

}  // namespace whyoom::frameworks
