// One request larger than the card, or a few equal blocks that fill it.
#include <algorithm>

#include "analyzer/explain/rules/rules.h"

namespace whyoom::rules {
namespace {

constexpr uint64_t kMostHugeBlocks = 6;

void advise(const Case& job, const Survivor& block, Finding& finding) {
  const Attribution where = job.where(block);
  if (job.framework() == "jax" && !where.function.empty()) {
    finding.evidence.push_back(
        fmt::format("All temporaries of {} share one buffer, so this may be many tensors.", where.function));
    finding.fixes.emplace_back("See what the buffer holds with jax.jit(f).lower(*args).compile().memory_analysis().");
  }
  const std::optional<Shape> shape = job.shape(block.tensor);
  const size_t rank = shape ? shape->extents.size() : 0;
  if (rank >= 3 && shape->extents[rank - 1] == shape->extents[rank - 2] && shape->extents.back() >= 512) {
    job.advise(finding,
               {.pytorch = "If these are attention scores, F.scaled_dot_product_attention never builds them.",
                .jax = "If these are attention scores, use jax.nn.dot_product_attention(implementation=\"cudnn\")."});
  } else if (mentions(where, {"logit*", "entropy", "softmax", "vocab*"}, 1) ||
             (rank >= 2 && shape->extents.back() >= 20000)) {
    job.advise(finding,
               {.any = "If these are logits, compute the last layer and the loss on a slice of the rows at a time.",
                .tensorflow = "If these are logits, use tf.nn.sampled_softmax_loss, or compute the last layer "
                              "and the loss on a slice of the rows at a time."});
  }
  job.advise(finding, {.any = "Work on a slice of it at a time, and check that its shape is what you meant.",
                       .jax = "Work on a slice of it at a time with jax.lax.map(f, xs, batch_size=...), and check "
                              "that its shape is what you meant."});
}

}  // namespace

Result huge_tensor(const Case& job) {
  if (job.device().device == kHost || job.demand() == 0) return std::nullopt;
  const Survivor& request = job.request();
  const bool oversized = job.cause() == Cause::kOversizedRequest;
  std::map<uint64_t, uint64_t> counts{{request.bytes, 1}};
  for (const Survivor& block : job.lifetimes().survivors) counts[block.bytes] += block.main;
  const auto [size, count] = oversized ? std::pair<const uint64_t, uint64_t>(request.bytes, counts[request.bytes])
                                       : *std::ranges::max_element(counts, {}, [](const auto& group) {
                                           return group.second <= kMostHugeBlocks ? group.first * group.second : 0;
                                         });
  // An input that lists few blocks, such as a log, cannot show that these stand out.
  const uint64_t whole = std::max(job.demand(), job.row(RowKind::kLiveTensors) + request.bytes);
  const uint64_t card =
      job.cause() == Cause::kCapacity ? job.pool_size() : std::max(job.device().total_bytes, job.pool_size());
  if (!oversized && (count > kMostHugeBlocks || !at_least(size * count, 50, whole) ||
                     !at_least(size * count, 30, card) || whole == request.bytes)) {
    return std::nullopt;
  }
  const Blame blame = job.blame_with_request([&](const Survivor& block) { return block.main && block.bytes == size; });
  if (blame.count == 0 || (!oversized && job.life(blame.largest).role == Role::kUnknown)) return std::nullopt;

  Finding finding{"huge_tensor", count == 1 ? "one huge tensor" : "a few huge tensors", blame.bytes, {}, blame.line};
  const std::string block = job.describe(size, blame.largest.tensor);
  if (count == 1) {
    finding.summary =
        fmt::format("{} {} one block of {}.", blame.name, size == request.bytes ? "asks for" : "holds", block);
  } else {
    finding.summary = fmt::format("{} blocks of {}{} come to {}.", count, block,
                                  size == request.bytes ? ", the refused one among them," : "", job.share(blame.bytes));
    if (blame.line_count > 1) finding.summary += fmt::format(" {} of them are from {}.", blame.line_count, blame.name);
  }
  advise(job, blame.largest, finding);
  // A tensor that belongs to a model is better explained as a part of that.
  const Category category = job.category(blame.largest);
  const bool loose = category == Category::kOther || category == Category::kTemporaries;
  // One block that was merely held is no more than the arithmetic says already.
  const bool telling = count > 1 || size == request.bytes;
  return Suspect{finding, loose && telling && !job.lifetimes().saw_backward ? Weight::kBulk : Weight::kAside,
                 Cause::kOversizedRequest};
}

}  // namespace whyoom::rules
