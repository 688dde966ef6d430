// Scratch memory for cuDNN and cuBLAS, and for trying out their algorithms.
#include <algorithm>

#include "analyzer/explain/rules/rules.h"

namespace whyoom::rules {
namespace {

bool has_frame(const Attribution& where, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(where.stack, [&](const Frame& frame) {
    return !frame.is_python() && !frame.users && std::ranges::any_of(parts, [&](std::string_view part) {
      return frame.function.find(part) != std::string::npos;
    });
  });
}

}  // namespace

Result workspace(const Case& job) {
  const Blame blame = job.blame_with_request([&](const Survivor& block) {
    return block.main && at_least(block.bytes, 1, job.demand()) &&
           has_frame(job.where(block), {"orkspace", "ScratchAllocator", "RedzoneAllocator", "Autotun", "run_conv_plan",
                                        "getCurrentCUDABlasHandle"});
  });
  if (!at_least(blame.bytes, 10, job.demand())) return std::nullopt;

  const Attribution where = job.where(blame.largest);
  const bool blas = has_frame(where, {"Blas", "blas"});
  Finding finding{"workspace", "a library's workspace", blame.bytes, {}, blame.line};
  finding.summary = fmt::format("{} needs {} of scratch memory for {}.", blame.name, job.share(blame.bytes),
                                blas ? "cuBLAS" : "a library's algorithm");
  finding.evidence.push_back(fmt::format("That is {}, of up to {}.", format_count(blame.count, "workspace"),
                                         format_bytes(blame.largest.bytes)));
  if (blas) {
    job.advise(finding, {.pytorch = "Lower CUBLAS_WORKSPACE_CONFIG, for instance to :4096:2. Each thread and stream "
                                    "that multiplies matrices gets a workspace of its own."});
  }
  if (finding.fixes.empty()) {
    job.advise(finding, {.any = "Choose an algorithm that needs less workspace.",
                         .pytorch = "Set torch.backends.cudnn.benchmark = False, or cap CUDNN_CONV_WSCAP_DBG (in MiB).",
                         .tensorflow = "Lower TF_CUDNN_WORKSPACE_LIMIT_IN_MB, or set TF_CUDNN_USE_AUTOTUNE=0.",
                         .jax = "Add --xla_gpu_autotune_level=0 to XLA_FLAGS."});
  }
  return Suspect{finding, at_least(blame.bytes, 25, job.demand()) ? Weight::kUnusual : Weight::kAside};
}

}  // namespace whyoom::rules
