// What any full card holds much of: activations, the model, or a few huge blocks.
#include <algorithm>

#include "analyzer/explain/rules/rules.h"

namespace whyoom::rules {
namespace {

constexpr uint64_t kMostHugeBlocks = 6;

void advise_on_activations(const Facts& job, const Blame& blame, Finding& finding) {
  const Phases& phases = job.phases();
  const bool keeps_many = blame.count >= kFewestKeptForBackward;
  if (!phases.saw_backward && job.shows(blame.largest, kEvaluates | kGenerates)) {
    if (keeps_many) job.add_if_spelled(finding, "fix.no_gradients");
    return finding.fixes.push_back({"fix.batch"});
  }
  finding.fixes.push_back({"fix.batch.accumulate"});
  if (keeps_many && !job.uses(kRecomputes)) job.add_if_spelled(finding, "fix.recompute");
  const Blame single = job.blame([&](const AgedBlock& block) {
    const std::string& type = job.store.catalog.tensors[block.tensor].dtype();
    return phases.category(block) == Category::kActivations && (type == "float32" || type == "float");
  });
  if (at_least(single.bytes, 70, blame.bytes)) job.add_if_spelled(finding, "fix.mixed_precision");
}

void advise_on_huge(const Facts& job, const Blame& blame, Finding& finding) {
  if (!blame.where.function.empty() && job.add_if_spelled(finding, "fix.inspect_buffer"))
    finding.evidence.emplace_back("huge.one_buffer", blame.where.function);
  const auto& shape = job.store.catalog.tensors[blame.largest.tensor].shape();
  const int rank = shape.size();
  if (rank >= 3 && shape[rank - 1] == shape[rank - 2] && shape[rank - 1] >= 512) {
    job.add_if_spelled(finding, "fix.fused_attention");
  } else if (job.shows(blame.largest, kComputesLoss) || (rank >= 2 && shape[rank - 1] >= 20000)) {
    finding.fixes.push_back({"fix.slice.logits"});
  }
  finding.fixes.push_back({"fix.slice"});
}

}  // namespace

// What a forward pass keeps for the backward one, and the working memory of both.
Result activations(const Facts& job) {
  if (job.memory.device == kHost) return std::nullopt;
  const Phases& phases = job.phases();
  const auto in_pass = [&](const AgedBlock& block) {
    return phases.life(block).role == Role::kModel || phases.life(block).role == Role::kBackward;
  };
  const auto belongs = [&](const AgedBlock& block) {
    const Category category = phases.category(block);
    return block.main && block.step + 1 >= phases.step() &&
           (category == Category::kActivations || (category == Category::kTemporaries && in_pass(block)));
  };
  const Blame blame = job.blame(belongs);
  const uint64_t wanted = belongs(phases.refused) ? phases.refused.bytes : 0;
  const uint64_t bytes = blame.bytes + wanted;
  if (!at_least(blame.bytes, 5, phases.demand) || !at_least(bytes, 20, job.pool_size())) return std::nullopt;
  Finding finding =
      pattern("pattern.activations", bytes, if_so(at_least(bytes, 40, phases.demand), Weight::kBulk),
              {"activations.summary", job.share(blame.bytes), blame.where, only_if(blame.lines != 1, blame.line_bytes)},
              blame.where.line());
  if (wanted != 0 && in_pass(phases.refused))
    finding.evidence.emplace_back("activations.unfinished", phases.life(phases.refused).role == Role::kBackward,
                                  blame.count, wanted);
  advise_on_activations(job, blame, finding);
  return finding;
}

// Parameters, gradients and optimizer state, which no batch size changes.
Result model_state(const Facts& job) {
  if (job.memory.device == kHost) return std::nullopt;
  const Phases& phases = job.phases();
  const auto belongs = [&](const AgedBlock& block) {
    return block.main &&
           (phases.category(block) <= Category::kOptimizerState || phases.life(block).role == Role::kOptimizer);
  };
  const Blame blame = job.blame(belongs);
  const uint64_t wanted = belongs(phases.refused) ? phases.refused.bytes : 0;
  const uint64_t bytes = blame.bytes + wanted;
  if (blame.count == 0 || !at_least(bytes, 20, job.pool_size())) return std::nullopt;
  std::map<Category, uint64_t> held;
  for (const AgedBlock& block : phases.blocks) {
    if (belongs(block) && block.bytes != 0) held[phases.category(block)] += block.bytes;
  }
  std::vector<Message> parts;
  parts.reserve(held.size());
  for (const auto& [category, part] : held)
    parts.emplace_back("model.part", part,
                       category == Category::kTemporaries ? "model.temporaries" : category_name(category));
  Finding finding = pattern("pattern.model_state", bytes, if_so(at_least(bytes, 40, phases.demand), Weight::kBulk),
                            {"model.summary", job.share(blame.bytes), parts}, blame.where.line());
  if (const Role role = phases.life(phases.refused).role; wanted != 0)
    finding.evidence.emplace_back(role == Role::kWeights     ? "model.loading"
                                  : role == Role::kOptimizer ? "model.updating"
                                                             : "model.differentiating");
  if (held.contains(Category::kTemporaries) ||
      (wanted != 0 && phases.category(phases.refused) == Category::kTemporaries))
    job.add_if_spelled(finding, "fix.fused_optimizer");
  const bool has_state = held.contains(Category::kOptimizerState);
  if (has_state) finding.fixes.push_back({"fix.lighter_optimizer"});
  finding.fixes.push_back({phases.saw_backward || has_state ? "fix.train_less" : "fix.smaller_type"});
  if (!job.uses(kShards)) finding.fixes.push_back({"fix.shard"});
  return finding;
}

// One request larger than the card, or a few equal blocks that fill it.
Result huge_tensor(const Facts& job) {
  const Phases& phases = job.phases();
  if (job.memory.device == kHost || phases.demand == 0) return std::nullopt;
  const uint64_t refused = phases.refused.bytes;
  const bool oversized = job.cause == Cause::kOversizedRequest;
  std::map<uint64_t, uint64_t> counts{{refused, 1}};
  for (const AgedBlock& block : phases.blocks) counts[block.bytes] += block.main;
  const auto [size, count] =
      *(oversized ? counts.find(refused) : std::ranges::max_element(counts, {}, [](const auto& group) {
        return group.second <= kMostHugeBlocks ? group.first * group.second : 0;
      }));
  // An input that lists few blocks, such as a log, cannot show that these stand out.
  const uint64_t whole = std::max(phases.demand, job.row(RowKind::kLiveTensors) + refused);
  const uint64_t card = std::max(job.cause == Cause::kCapacity ? 0 : job.memory.total_bytes, job.pool_size());
  if (!oversized && (count > kMostHugeBlocks || !at_least(size * count, 50, whole) ||
                     !at_least(size * count, 30, card) || whole == refused))
    return std::nullopt;
  const Blame blame = job.blame_with_request([&](const AgedBlock& block) { return block.main && block.bytes == size; });
  if (blame.count == 0 || (!oversized && phases.life(blame.largest).role == Role::kUnknown)) return std::nullopt;

  // A tensor that belongs to a model is better explained as a part of that. One block that was merely held is no more
  // than the ledger says already.
  const bool telling = phases.category(blame.largest) >= Category::kTemporaries && !phases.saw_backward &&
                       (count > 1 || size == refused);
  Finding finding = pattern(
      {"pattern.huge_tensor", count > 1}, blame.bytes, if_so(telling, Weight::kBulk),
      {count == 1 ? "huge.one" : "huge.several", blame.where, size == refused, job.tensor(size, blame.largest.tensor),
       count, job.share(blame.bytes), only_if(blame.line_count > 1, blame.line_count)},
      blame.where.line());
  finding.cause = Cause::kOversizedRequest;
  advise_on_huge(job, blame, finding);
  return finding;
}

}  // namespace whyoom::rules
