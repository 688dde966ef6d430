// What a forward pass keeps for the backward one, and the working memory of both.
#include "analyzer/explain/rules/rules.h"

namespace whyoom::rules {
namespace {

void advise(const Case& job, const Blame& blame, Finding& finding) {
  const bool keeps_many = blame.count >= kFewestKeptForBackward;
  const bool only_forward = !job.lifetimes().saw_backward;
  if (only_forward && is_evaluation(job.where(blame.largest))) {
    if (keeps_many)
      job.advise(finding, {.pytorch = "If this pass needs no gradients, run it under torch.inference_mode()."});
    return job.advise(finding, {.any = "Use a smaller batch."});
  }
  job.advise(finding, {.any = "Use a smaller batch, and accumulate gradients over several.",
                       .tensorflow = "Use a smaller batch, and give the optimizer gradient_accumulation_steps.",
                       .jax = "Use a smaller batch, and accumulate gradients over several with optax.MultiSteps."});
  if (keeps_many && !job.uses("torch/utils/checkpoint.py") && !job.uses("custom_gradient.py")) {
    job.advise(finding, {.pytorch = "Recompute them instead: call each block through "
                                    "torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False).",
                         .tensorflow = "Recompute them instead: wrap each block in tf.recompute_grad or keras.remat.",
                         .jax = "Recompute them instead: wrap each block in jax.checkpoint."});
  }
  const Blame single = job.blame([&](const Survivor& block) {
    const std::optional<Shape> shape =
        job.category(block) == Category::kActivations ? job.shape(block.tensor) : std::nullopt;
    return shape && (shape->dtype == "float32" || shape->dtype == "float");
  });
  if (!at_least(single.bytes, 70, blame.bytes)) return;
  job.advise(finding,
             {.pytorch = "They are float32: run the forward pass under torch.autocast(\"cuda\", torch.bfloat16).",
              .tensorflow = "They are float32: call keras.mixed_precision.set_global_policy(\"mixed_float16\")."});
}

}  // namespace

Result activations(const Case& job) {
  if (job.device().device == kHost) return std::nullopt;
  const auto belongs = [&](const Survivor& block) {
    const Category category = job.category(block);
    const Role role = job.life(block).role;
    return block.main && block.step + 1 >= job.step() &&
           (category == Category::kActivations ||
            (category == Category::kTemporaries && (role == Role::kModel || role == Role::kBackward)));
  };
  const Blame blame = job.blame(belongs);
  const uint64_t wanted = belongs(job.request()) ? job.request().bytes : 0;
  if (!at_least(blame.bytes, 5, job.demand()) || !at_least(blame.bytes + wanted, 20, job.pool_size()))
    return std::nullopt;

  Finding finding{"activations", "activations", blame.bytes + wanted, {}, blame.line};
  finding.summary = fmt::format("One batch's intermediate results take {}", job.share(blame.bytes));
  finding.summary += blame.lines == 1 ? fmt::format(", all from {}.", blame.name)
                                      : fmt::format("; {} made {}.", blame.name, format_bytes(blame.line_bytes));
  const Role failing = job.life(job.request()).role;
  if (wanted != 0 && (failing == Role::kBackward || failing == Role::kModel)) {
    const char* pass = failing == Role::kBackward ? "backward" : "forward";
    finding.evidence.push_back(fmt::format("The {} pass was not over: it had {} live, and asked for {} more.", pass,
                                           format_count(blame.count, "block"), format_bytes(wanted)));
  }
  advise(job, blame, finding);
  return Suspect{finding, at_least(finding.bytes, 40, job.demand()) ? Weight::kBulk : Weight::kAside};
}

}  // namespace whyoom::rules
