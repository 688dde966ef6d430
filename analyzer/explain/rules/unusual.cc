// What most jobs do not hold: large workspaces, a whole dataset, or more on one GPU than on the others.
#include <algorithm>

#include "analyzer/explain/rules/rules.h"

namespace whyoom::rules {
namespace {

constexpr uint64_t kMostDatasetBlocks = 8;

// Whether a device has had more than weights put on it.
bool has_computed(const Census& census, int device) {
  const std::vector<PlaceCount>& counts = census.heap(census.main_heap(device)).places;
  for (uint32_t place = 0; place < counts.size(); ++place) {
    if (counts[place].allocations != 0 && census.places()[place].role != Role::kWeights) return true;
  }
  return false;
}

}  // namespace

Result workspace(const Facts& job) {
  const uint64_t demand = job.phases().demand;
  const Blame blame = job.blame_with_request([&](const AgedBlock& block) {
    return block.main && at_least(block.bytes, 1, demand) && job.shows(block, kWorkspace);
  });
  if (!at_least(blame.bytes, 10, demand)) return std::nullopt;
  const bool blas = job.shows(blame.largest, kBlas);
  Finding finding =
      pattern("pattern.workspace", blame.bytes, if_so(at_least(blame.bytes, 25, demand), Weight::kUnusual),
              {"workspace.summary", blame.where, job.share(blame.bytes), blas}, blame.where.line());
  finding.evidence.emplace_back("workspace.sizes", blame.count, blame.largest.bytes);
  if (!blas || !job.add_if_spelled(finding, "fix.workspace.blas")) finding.fixes.push_back({"fix.workspace"});
  return finding;
}

// A few early blocks, made outside the model, that were copied from the host.
Result dataset_on_gpu(const Facts& job) {
  const Phases& phases = job.phases();
  const bool model_ran = phases.step() != 0 || job.store.census.runs() != 0 ||
                         std::ranges::any_of(phases.places, [](const PlaceLife& life) {
                           return life.role == Role::kModel && life.order != 0;
                         });
  const Blame blame = job.blame_with_request([&](const AgedBlock& block) {
    return block.main && block.step == 0 && at_least(block.bytes, 5, phases.demand) &&
           phases.category(block) == Category::kOther && phases.life(block).role == Role::kPlain &&
           job.shows(block, model_ran ? kCopiesIn | kLoadsData : kLoadsData);
  });
  if (blame.count > kMostDatasetBlocks || !at_least(blame.bytes, 25, phases.demand)) return std::nullopt;
  Finding finding =
      pattern("pattern.dataset_on_gpu", blame.bytes, if_so(at_least(blame.bytes, 40, phases.demand), Weight::kUnusual),
              {"dataset.summary", blame.where, job.share(blame.bytes)}, blame.where.line());
  finding.evidence.emplace_back("dataset.largest", job.tensor(blame.largest.bytes, blame.largest.tensor));
  finding.fixes.push_back({"fix.data_on_host"});
  return finding;
}

Result imbalance(const Facts& job) {
  const Phases& phases = job.phases();
  std::vector<const MemoryState*> peers;
  for (const MemoryState& other : job.report.devices) {
    // A GPU that was merely touched, or that the first batch has yet to reach, shows nothing of its share.
    const bool works =
        at_least(other.main().peak.requested, 2, phases.demand) && has_computed(job.store.census, other.device);
    if (other.device != job.memory.device && works) peers.push_back(&other);
  }
  if (peers.empty() || job.memory.device == kHost) return std::nullopt;
  std::ranges::sort(peers, {}, [](const MemoryState* peer) { return peer->main().peak.requested; });
  const MemoryState& median = *peers[peers.size() / 2];
  const uint64_t theirs = median.main().peak.requested;
  // The request is left out: the others may have been about to make the same one.
  const uint64_t own = phases.demand - phases.refused.bytes;
  if (own < theirs + theirs / 2 || !at_least(own - theirs, 10, phases.demand)) return std::nullopt;

  Finding finding =
      pattern("pattern.imbalance", own - theirs, if_so(at_least(own - theirs, 25, phases.demand), Weight::kUnusual),
              {"imbalance.summary", job.memory.device, job.share(own), only_if(peers.size() > 1, peers.size()),
               median.device, theirs});
  uint64_t largest_excess = 0;
  for (const Holder& holder : job.holders) {
    const auto same = std::ranges::find(median.top_holders, holder_key(holder.where),
                                        [](const Holder& other) { return holder_key(other.where); });
    const uint64_t excess = less(holder.bytes, same != median.top_holders.end() ? same->bytes : 0);
    if (excess <= largest_excess) continue;
    largest_excess = excess;
    finding.line = holder.where.line();
    finding.evidence = {{"imbalance.line", holder.where, holder.bytes}};
  }
  finding.fixes.push_back({"fix.balance"});
  return finding;
}

}  // namespace whyoom::rules
