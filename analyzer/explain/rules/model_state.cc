// Parameters, gradients and optimizer state, which no batch size changes.
#include "analyzer/explain/rules/rules.h"

namespace whyoom::rules {

Result model_state(const Case& job) {
  if (job.device().device == kHost) return std::nullopt;
  const auto belongs = [&](const Survivor& block) {
    return block.main && (job.category(block) <= Category::kOptimizerState || job.life(block).role == Role::kOptimizer);
  };
  const Blame blame = job.blame(belongs);
  const uint64_t wanted = belongs(job.request()) ? job.request().bytes : 0;
  if (blame.count == 0 || !at_least(blame.bytes + wanted, 20, job.pool_size())) return std::nullopt;

  std::array<uint64_t, kCategoryNames.size()> bytes{};
  for (const Survivor& block : job.lifetimes().survivors) {
    if (belongs(block)) bytes[static_cast<size_t>(job.category(block))] += block.bytes;
  }
  const auto of = [&](Category category) { return bytes[static_cast<size_t>(category)]; };
  std::string parts;
  for (size_t index = 0; index < bytes.size(); ++index) {
    if (bytes[index] == 0) continue;
    const bool updating = index == static_cast<size_t>(Category::kTemporaries);
    parts += fmt::format("{}{} of {}", parts.empty() ? "" : ", ", format_bytes(bytes[index]),
                         updating ? "the update's temporaries" : kCategoryNames[index]);
  }
  Finding finding{"model_state", "the model's own state", blame.bytes + wanted,
                  fmt::format("The model takes {} at any batch size: {}.", job.share(blame.bytes), parts), blame.line};
  const Role failing = job.life(job.request()).role;
  if (wanted != 0) {
    finding.evidence.emplace_back(failing == Role::kWeights     ? "The model was still being built or loaded."
                                  : failing == Role::kOptimizer ? "The optimizer's update was refused."
                                                                : "Not all gradients had been made yet.");
  }

  if (of(Category::kTemporaries) != 0 || (wanted != 0 && job.category(job.request()) == Category::kTemporaries)) {
    job.advise(finding, {.pytorch = "Create the optimizer with fused=True or foreach=False, so that an update does not "
                                    "copy all parameters at once."});
  }
  const bool trains = job.lifetimes().saw_backward || of(Category::kOptimizerState) != 0;
  if (of(Category::kOptimizerState) != 0) {
    job.advise(finding, {.any = "Use an optimizer with less state, such as Adafactor or SGD."});
  }
  if (trains) {
    job.advise(finding, {.any = "Train fewer parameters: freeze layers, or use adapters such as LoRA."});
  } else {
    job.advise(finding, {.any = "Load the weights in a smaller type, or quantise them."});
  }
  if (!job.uses("distributed/fsdp/")) {
    job.advise(finding,
               {.any = "Split the model across several GPUs.",
                .pytorch = "Shard it across GPUs with torch.distributed.fsdp.fully_shard; its CPUOffloadPolicy "
                           "also works on one.",
                .jax = "Shard it across GPUs with jax.sharding, and pass donate_argnums for the state."});
  }
  return Suspect{finding, at_least(finding.bytes, 40, job.demand()) ? Weight::kBulk : Weight::kAside};
}

}  // namespace whyoom::rules
