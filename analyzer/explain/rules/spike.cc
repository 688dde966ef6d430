// Code that the steady steps do not run: an evaluation, or saving or loading a checkpoint.
#include <algorithm>

#include "analyzer/explain/rules/rules.h"

namespace whyoom::rules {
namespace {

bool is_checkpoint(const Attribution& where) {
  return mentions(where, {"save*", "load", "ckpt", "snapshot", "deepcopy", "resume*"}) ||
         std::ranges::any_of(where.stack, [](const Frame& frame) {
           return frame.function.ends_with("state_dict") || frame.file.ends_with("torch/serialization.py");
         });
}

}  // namespace

Result spike(const Case& job) {
  const auto is_rare = [&](const Survivor& block) {
    const PlaceLife& life = job.life(block);
    // What it left behind may also be what fails the next step. The first step's is set-up.
    const bool recent = block.step == job.step() || (block.step + 1 == job.step() && block.step > 1);
    return block.main && recent && !life.in_loop && (life.active_steps <= 1 || life.active_steps * 4 < job.step()) &&
           life.role != Role::kOptimizer && life.role != Role::kBackward;
  };
  if (job.step() < 2) return std::nullopt;
  const Blame blame = job.blame_with_request(is_rare);
  const Blame steady =
      job.blame([&](const Survivor& block) { return block.step == job.step() && job.life(block).in_loop; });
  // A pass that reached its backward half was training, wherever it was called from.
  const bool trained = job.life(blame.largest).role == Role::kModel && job.life(blame.largest).met_backward &&
                       job.life(blame.largest).saved != 0 && job.life(blame.largest).first_step == job.step();
  if (trained || blame.bytes < steady.bytes || !at_least(blame.bytes, 10, job.demand())) return std::nullopt;

  const Attribution where = job.where(blame.largest);
  const bool in_model = job.life(blame.largest).role == Role::kModel;
  const bool evaluation = is_evaluation(where) && (in_model || !is_checkpoint(where));
  const bool checkpoint = !evaluation && !in_model && is_checkpoint(where);
  // With no name to go by, it may be the real work, after a small warm-up or a loop that loaded the data.
  const uint64_t earlier_peak = std::ranges::max(job.lifetimes().steps.finished(), {}, &Step::peak).peak;
  const bool ordinary = !evaluation && !checkpoint &&
                        (!job.lifetimes().saw_backward || job.life(blame.largest).role == Role::kWeights ||
                         (in_model && (job.step() < 10 || !at_least(earlier_peak, 25, job.demand()))));
  if (ordinary) return std::nullopt;

  Finding finding{evaluation   ? "evaluation_spike"
                  : checkpoint ? "checkpoint_spike"
                               : "spike",
                  evaluation   ? "an evaluation pass"
                  : checkpoint ? "a checkpoint"
                               : "work outside the usual step",
                  blame.bytes,
                  {},
                  blame.line};
  finding.summary = fmt::format("{} is no part of the steady steps, and needs {} on top of what they keep.", blame.name,
                                job.share(blame.bytes));
  finding.evidence.push_back(fmt::format("The steps before it peaked at {}.", format_bytes(earlier_peak)));
  if (checkpoint) {
    job.advise(finding,
               {.any = "Keep the checkpoint's copy on the host.",
                .pytorch = "Keep the copy on the host: torch.load(map_location=\"cpu\") to load, and .cpu() on "
                           "each tensor to save.",
                .jax = "Keep the checkpoint's copy on the host with jax.device_get."});
  } else if (in_model || evaluation) {
    if (blame.count >= kFewestKeptForBackward) {
      job.advise(finding, {.any = "Move each batch's results to the host.",
                           .pytorch = "If it needs no gradients, run it under torch.inference_mode(), and move each "
                                      "batch's results to the host."});
    }
    job.advise(finding, {.any = "Give it a smaller batch.",
                         .tensorflow = "Give it a smaller batch, with validation_batch_size or batch_size."});
  } else {
    job.advise(finding, {.any = "Do this work in slices or on the host, or free the step's tensors first."});
  }
  return Suspect{finding, Weight::kChange};
}

}  // namespace whyoom::rules
