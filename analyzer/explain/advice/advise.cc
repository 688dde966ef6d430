#include "analyzer/explain/advice/advise.h"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/compare/ranks.h"
#include "analyzer/explain/advice/adviser.h"

namespace whyoom {
namespace {

// What the first screen holds.
constexpr size_t kMostFixes = 4;
constexpr size_t kMostRuledOut = 2;
constexpr uint64_t kPreallocatedPercent = 70;

void advise_on_neighbours(Adviser& adviser) {
  const DeviceReport& device = adviser.scene.device;
  const std::vector<Neighbour>& neighbours = device.ledger.neighbours;
  const bool named = !neighbours.empty() && neighbours.front().pid != 0 && neighbours.front().bytes != 0;
  const std::string whom =
      named ? fmt::format("process {}, which holds {}", neighbours.front().pid, format_bytes(neighbours.front().bytes))
            : "the other processes on this GPU";
  adviser.suggest(fmt::format("Stop {}, or choose another GPU with CUDA_VISIBLE_DEVICES.", whom));
  const uint64_t largest = named ? neighbours.front().bytes : adviser.row(RowKind::kOtherProcesses);
  if (device.total_bytes != 0 && largest >= device.total_bytes / 100 * kPreallocatedPercent) {
    adviser.suggest(
        "If that is a TensorFlow or JAX job, it reserves most of the card unasked: start it with "
        "TF_FORCE_GPU_ALLOW_GROWTH=true or XLA_PYTHON_CLIENT_PREALLOCATE=false.");
  }
}

void advise_on_oversized(Adviser& adviser) {
  const RefusedRequest& request = adviser.request;
  const bool located = !request.where.frames.empty() || !request.where.op.empty();
  std::string text =
      fmt::format("Make the request{} smaller, or compute it in pieces", located ? " at " + request.where.name() : "");
  const uint64_t most =
      std::min(adviser.held() + adviser.row(RowKind::kFree), request.limit != 0 ? request.limit : kUnlimited);
  const uint64_t left = most - std::min(most, adviser.row(RowKind::kLiveTensors, adviser.pool.framework));
  if (request.by_pool && adviser.knows(RowKind::kFree) && left != 0) {
    text += fmt::format(": there was room for {} at most", format_bytes(left));
  }
  adviser.suggest(text + ".");
}

std::string how_to_use_less(std::string_view framework) {
  if (framework == "pytorch") {
    return "Use a smaller batch, torch.autocast or activation checkpointing, or spread the model over more GPUs.";
  }
  if (framework == "tensorflow") {
    return "Use a smaller batch, mixed precision or tf.recompute_grad, or spread the model over more GPUs.";
  }
  if (framework == "jax")
    return "Use a smaller batch, jax.checkpoint or donate_argnums, or shard the arrays over more GPUs.";
  return "Work on less data at a time, free what is no longer needed, or use a larger card.";
}

void advise_on_cause(Adviser& adviser, Cause cause) {
  switch (cause) {
    case Cause::kPinnedHost:
      return advise_on_pinned(adviser);
    case Cause::kOtherProcess:
      advise_on_neighbours(adviser);
      break;
    case Cause::kOversizedRequest:
      if (adviser.report.verdict.fixes.empty()) advise_on_oversized(adviser);
      break;
    case Cause::kOutsideAllocator:
      advise_on_outside(adviser);
      break;
    case Cause::kConfiguredLimit:
      if (!adviser.scene.device.ledger.quota_left || adviser.request.limit != 0) break;
      adviser.suggest("Raise the quota: CUDA_MPS_PINNED_DEVICE_MEM_LIMIT under MPS, or nvidia.com/gpumem under HAMi.");
      return adviser.suggest(how_to_use_less(adviser.pool.framework));
    case Cause::kNone:
    case Cause::kUndetermined:
      return;
    default:
      break;
  }
  if (!adviser.request.by_pool) return;
  if (cause != Cause::kOtherProcess && cause != Cause::kOutsideAllocator) advise_on_cap(adviser);
  if (adviser.request.device == kHost) return;
  advise_on_settings(adviser);
  if (cause == Cause::kFragmentation) advise_on_holes(adviser);
}

}  // namespace

void advise(const Scene& scene, Report& report) {
  Verdict& verdict = report.verdict;
  if (!report.failure || !verdict.out_of_memory) return;
  Adviser adviser(scene, report);
  advise_on_cause(adviser, verdict.cause);

  std::vector<Remedy> in_code;
  in_code.reserve(verdict.fixes.size());
  for (std::string& text : verdict.fixes) in_code.push_back({std::move(text)});
  // No setting outlasts a leak, and it is the job's own ranks that crowd a GPU.
  const bool code_first = verdict.pattern == "leak" || (report.ranks && !report.ranks->misplaced.empty());
  if (in_code.empty() &&
      (verdict.cause == Cause::kCapacity || (adviser.best.empty() && verdict.cause == Cause::kOutsideAllocator))) {
    in_code.push_back({how_to_use_less(adviser.pool.framework)});
  }
  std::vector<Remedy>& fixes = adviser.remedies.fixes;
  for (std::vector<Remedy>* group : {code_first ? &in_code : &adviser.best, code_first ? &adviser.best : &in_code}) {
    std::ranges::move(*group, std::back_inserter(fixes));
  }
  fixes.resize(std::min(fixes.size(), kMostFixes - !adviser.last_resorts.empty()));
  std::ranges::move(adviser.last_resorts, std::back_inserter(fixes));
  fixes.resize(std::min(fixes.size(), kMostFixes));

  verdict.fixes.clear();
  for (const Remedy& fix : fixes) verdict.fixes.push_back(fix.text);
  std::ranges::move(adviser.wont_help, std::back_inserter(verdict.wont_help));
  verdict.wont_help.resize(std::min(verdict.wont_help.size(), kMostRuledOut));
  report.remedies = std::make_shared<Remedies>(std::move(adviser.remedies));
}

}  // namespace whyoom
