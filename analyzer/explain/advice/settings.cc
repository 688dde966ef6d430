// Settings that change where a pool puts its blocks.
#include <algorithm>
#include <ranges>

#include "analyzer/explain/advice/adviser.h"

namespace whyoom {
namespace {

using Kind = Alternative::Kind;

// What the framework's own message, or the usual answer on a forum, tells people to try.
bool is_often_quoted(Kind kind) {
  return kind == Kind::kExpandable || kind == Kind::kMaxSplit || kind == Kind::kGrowth;
}

bool is_worth_trying(Kind kind, Cause cause) {
  if (kind == Kind::kNotExpandable || kind == Kind::kRounding || kind == Kind::kNoCap) return false;
  return kind == Kind::kExpandable || kind == Kind::kUndo || kind == Kind::kPreallocation ||
         cause == Cause::kFragmentation;
}

// How much the live tensors and the request exceed all that the pool could have. No placement makes up for that.
uint64_t excess(const Adviser& adviser) {
  const Facts& job = adviser.job;
  const uint64_t limit = job.request.limit;
  if (!job.request.requested || !job.memory.knows(RowKind::kLiveTensors) ||
      (job.memory.stated && !job.stated.has_allocated()))
    return 0;
  uint64_t most = job.memory.knows(RowKind::kFree) && job.memory.knows(RowKind::kHoles)
                      ? adviser.held() + job.row(RowKind::kFree)
                      : kUnlimited;
  // A limit that a region can be rounded up past may not hold.
  if (limit != 0 && (adviser.pool.config(0).region_unit < kMiB || limit % (2 * kMiB) == 0))
    most = std::min(most, limit);
  return less(job.row(RowKind::kLiveTensors, adviser.pool.framework) + std::min(job.need.requested, kUnlimited / 2),
              most);
}

void judge(Adviser& adviser, const Alternative& change, const Outcome& outcome) {
  const Verdict& verdict = adviser.verdict;
  // With less of the pool to spare, the job is unlikely to finish the step.
  const bool thin = outcome.spare && !at_least(*outcome.spare, 5, *outcome.capacity);
  if (outcome.stop) {
    const bool is_sure = !adviser.replayer.facts().room_is_guessed &&
                         !(outcome.stop->earlier && adviser.pool.allocator().traits.has_optional_requests);
    if (is_often_quoted(change.kind) && is_sure) adviser.rule_out(change.variant.name, outcome);
  } else if (verdict.pattern == "leak" ||
             (thin && verdict.cause != Cause::kFragmentation && verdict.cause != Cause::kCapacity)) {
    if (is_often_quoted(change.kind)) adviser.rule_out({"useless.delays", change.variant.name}, outcome);
  } else if (verdict.cause == Cause::kCapacity && (thin || !verdict.pattern.empty())) {
    if (!thin || verdict.pattern.empty())
      adviser.last_resorts.push_back(Adviser::tried(change, &outcome, "reason.may_delay"));
  } else {
    adviser.best.push_back(Adviser::tried(change, &outcome));
  }
}

}  // namespace

void advise_on_settings(Adviser& adviser) {
  const Facts& job = adviser.job;
  const Cause cause = adviser.verdict.cause;
  const std::optional<Fragmentation>& map = job.memory.fragmentation;
  const bool expandable = adviser.pool.config(job.moment.time).expandable || (map && map->expandable);
  std::vector<Alternative> changes = adviser.pool.alternatives(job.moment.time);
  if (Message in_force("useless.in_force"); expandable && job.spell(in_force)) adviser.wont_help.push_back(in_force);
  if (const uint64_t missing = excess(adviser); missing != 0 && cause != Cause::kFragmentation) {
    const auto quoted = std::ranges::find_if(changes, is_often_quoted, &Alternative::kind);
    if (!expandable && !changes.empty())
      adviser.wont_help.emplace_back("useless.placement", quoted != changes.end() ? quoted->variant.name : Message(),
                                     missing);
    return;
  }
  std::erase_if(changes, [&](const Alternative& change) {
    return !is_worth_trying(change.kind, cause) ||
           (expandable && (change.kind == Kind::kExpandable || change.kind == Kind::kMaxSplit));
  });
  const std::vector<Outcome> outcomes =
      adviser.replay(adviser.replayer, {std::from_range, std::views::transform(changes, &Alternative::variant)});
  if (outcomes.empty()) {
    const auto likely = std::ranges::find_if(
        changes, [](Kind kind) { return kind != Kind::kGrowth && kind != Kind::kCollection; }, &Alternative::kind);
    if (cause == Cause::kFragmentation && likely != changes.end())
      adviser.best.push_back(Adviser::tried(*likely, nullptr, likely->condition));
    return;
  }
  // One setting that works is enough. They are listed with the safest first, which wins unless it leaves far less.
  const Outcome* winner = nullptr;
  for (const Outcome& outcome : outcomes) {
    if (!outcome.stop && (winner == nullptr || outcome.spare.value_or(0) / 2 > winner->spare.value_or(0)))
      winner = &outcome;
  }
  for (const auto& [change, outcome] : std::views::zip(changes, outcomes)) {
    if (outcome.stop || &outcome == winner) judge(adviser, change, outcome);
  }
}

void advise_on_holes(Adviser& adviser) {
  const Facts& job = adviser.job;
  const std::optional<Fragmentation>& map = job.memory.fragmentation;
  if (map && map->fits_only_elsewhere(job.request.lane, job.need.requested)) {
    if (!adviser.verdict.fixes.empty()) return;
    const auto widest =
        std::ranges::max_element(map->largest_hole_by_lane, {}, [](const auto& lane) { return lane.second; });
    return adviser.suggest(is_private(job.store.catalog.lanes[widest->first]) ? "fix.fewer_graphs" : "fix.one_stream");
  }
  if (std::ranges::none_of(adviser.best, [](const Action& fix) { return fix.replay.has_value(); }) &&
      !adviser.pool.is_stream_ordered())
    adviser.pool.allocator().advise_on_drivers_pool(adviser);
  adviser.last_resorts.push_back(
      {{"fix.lasting_first", map && !map->pins.empty() ? map->pins.front().frame : std::nullopt}});
}

}  // namespace whyoom
