// A few early blocks, made outside the model, that were copied from the host or are named like data.
#include "analyzer/explain/rules/rules.h"

namespace whyoom::rules {
namespace {

constexpr uint64_t kMostDatasetBlocks = 8;

bool is_copied_in(const Attribution& where) {
  return where.op == "aten::to" || where.op == "aten::_to_copy" || where.op.ends_with("_EagerConst") ||
         mentions(where, {"numpy", "asarray", "put", "constant", "slices"}, 1);
}

}  // namespace

Result dataset_on_gpu(const Case& job) {
  bool model_ran = job.step() != 0;
  for (const PlaceLife& life : job.lifetimes().places) model_ran |= life.role == Role::kModel && life.order != 0;
  const Blame blame = job.blame_with_request([&](const Survivor& block) {
    if (!block.main || block.step != 0 || !at_least(block.bytes, 5, job.demand())) return false;
    if (job.category(block) != Category::kOther || job.life(block).role != Role::kPlain) return false;
    const Attribution where = job.where(block);
    const bool named = mentions(where, {"data", "dataset*", "corpus", "images", "samples", "examples"}, 1);
    return named || (is_copied_in(where) && (model_ran || where.op.ends_with("_EagerConst")));
  });
  if (blame.count > kMostDatasetBlocks || !at_least(blame.bytes, 25, job.demand())) return std::nullopt;

  Finding finding{"dataset_on_gpu", "a dataset on the GPU", blame.bytes, {}, blame.line};
  finding.summary = fmt::format("{} puts {} on the GPU before the work begins, which looks like the whole dataset.",
                                blame.name, job.share(blame.bytes));
  finding.evidence.push_back(
      fmt::format("Its largest block is {}.", job.describe(blame.largest.bytes, blame.largest.tensor)));
  job.advise(finding,
             {.any = "Keep the data on the host, and copy one batch at a time.",
              .pytorch = "Keep the data on the host, and copy one batch at a time from a DataLoader.",
              .tensorflow = "Build a tf.data.Dataset from it under `with tf.device(\"CPU\"):`, and batch that.",
              .jax = "Keep the data in NumPy arrays, and pass one batch at a time.",
              .cupy = "Keep the data in NumPy arrays, and call cupy.asarray on one batch at a time."});
  return Suspect{finding, at_least(blame.bytes, 40, job.demand()) ? Weight::kUnusual : Weight::kAside};
}

}  // namespace whyoom::rules
