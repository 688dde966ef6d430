#include "analyzer/explain/advice/adviser.h"

#include <algorithm>
#include <ranges>

#include "analyzer/compare/ranks.h"

namespace whyoom {
namespace {

// What the first screen holds.
constexpr size_t kMostFixes = 4;
constexpr size_t kMostRuledOut = 2;

void advise_on_oversized(Adviser& adviser) {
  const Facts& job = adviser.job;
  const RefusedRequest& request = job.request;
  const uint64_t most = std::min(adviser.held() + job.row(RowKind::kFree), nonzero(request.limit).value_or(kUnlimited));
  const uint64_t left = less(most, job.row(RowKind::kLiveTensors, adviser.pool.framework));
  adviser.suggest({"fix.smaller_request", only_if(request.where.is_known(), request.where),
                   only_if(request.by_pool && job.memory.knows(RowKind::kFree) && left != 0, left)});
}

void advise_on_cause(Adviser& adviser, Cause cause) {
  const Facts& job = adviser.job;
  if (cause == Cause::kUndetermined) return;
  if (cause == Cause::kPinnedHost) return advise_on_pinned(adviser);
  if (cause == Cause::kConfiguredLimit && job.memory.ledger.quota_left && job.request.limit == 0) {
    adviser.suggest("fix.raise_quota");
    return adviser.suggest("fix.use_less");
  }
  if (cause == Cause::kOtherProcess) advise_on_neighbours(adviser);
  if (cause == Cause::kOutsideAllocator) advise_on_outside(adviser);
  if (cause == Cause::kOversizedRequest && adviser.verdict.fixes.empty()) advise_on_oversized(adviser);
  if (!job.request.by_pool) return;
  if (cause != Cause::kOtherProcess && cause != Cause::kOutsideAllocator) advise_on_cap(adviser);
  if (job.request.device == kHost) return;
  advise_on_settings(adviser);
  if (cause == Cause::kFragmentation) advise_on_holes(adviser);
}

}  // namespace

std::string Adviser::setting(const std::string& name) const {
  const std::map<std::string, std::string> settings = job.store.settings_at(job.moment.time);
  const auto found = settings.find(name);
  return found != settings.end() ? found->second : variable_of(job.store.catalog.process, name).value_or("");
}

uint64_t Adviser::held() const {
  const PoolReport* own = job.memory.find_pool(pool.heap);
  const Totals& totals = own != nullptr ? own->current : job.memory.main().current;
  // A log may give the tensors and the room beside them, but no total.
  if (totals.reserved == 0) return totals.allocated + job.row(RowKind::kHoles);
  return pool.is_stream_ordered() ? totals.allocated : totals.reserved;
}

std::vector<Outcome> Adviser::replay(Replayer& on, const std::vector<Variant>& variants) {
  if (variants.empty()) return {};
  std::vector<Outcome> outcomes = on.run(variants);
  replays.obstacle = on.obstacle();
  if (!outcomes.empty() && replays.trials.empty()) replays.trials.push_back(on.unchanged());
  replays.trials.append_range(outcomes);
  return outcomes;
}

Action Adviser::tried(const Alternative& change, const Outcome* outcome, const Message& reason) {
  Action action{{"fix.tried", change.instruction, reason, outcome != nullptr ? summarise(*outcome) : Message()},
                change.environment};
  if (outcome != nullptr) action.replay = *outcome;
  return action;
}

Replays advise(const Facts& job, Verdict& verdict) {
  Adviser adviser(job, verdict);
  advise_on_cause(adviser, verdict.cause);
  std::vector<Action>& fixes = verdict.fixes;
  if (fixes.empty() &&
      (verdict.cause == Cause::kCapacity || (adviser.best.empty() && verdict.cause == Cause::kOutsideAllocator)))
    fixes.push_back({"fix.use_less"});
  // No setting outlasts a leak, and it is the job's own ranks that crowd a GPU.
  const bool code_first = verdict.pattern == "leak" || (job.report.ranks && !job.report.ranks->misplaced.empty());
  fixes.insert(code_first ? fixes.end() : fixes.begin(), adviser.best.begin(), adviser.best.end());
  fixes.resize(std::min(fixes.size(), kMostFixes - !adviser.last_resorts.empty()));
  fixes.append_range(adviser.last_resorts | std::views::take(kMostFixes - fixes.size()));
  verdict.wont_help.assign_range(adviser.wont_help | std::views::take(kMostRuledOut));
  for (Action& fix : fixes) job.spell(fix.message);
  return std::move(adviser.replays);
}

}  // namespace whyoom
