#include "analyzer/analyze.h"

#include <algorithm>
#include <ranges>

#include "analyzer/compare/ranks.h"
#include "analyzer/fault/fault.h"
#include "analyzer/store/inputs.h"

namespace whyoom {
namespace {

constexpr size_t kHoldersOfEachGpu = 5;

// The fullest GPU, or the host if the job used only pinned memory.
int busiest_device(const TraceStore& store) {
  const auto busiest = std::ranges::max_element(store.devices, {}, [](const auto& entry) {
    const auto& [ordinal, device] = entry;
    const uint64_t peak = std::max(device.process_peak.requested, device.usage.fullest().peak.requested);
    return std::tuple(peak != 0, ordinal != kHost, peak);
  });
  return busiest != store.devices.end() ? busiest->first : 0;
}

std::vector<RefusalGroup> group_survived(const TraceStore& store) {
  std::map<std::pair<HolderKey, bool>, Tally> by_holder;
  for (const auto& [key, tally] : store.refusals.survived)
    by_holder[{holder_key(store.stacks()[key.first]), key.second}] += tally;
  std::vector<RefusalGroup> groups;
  groups.reserve(by_holder.size());
  for (const auto& [key, tally] : by_holder)
    groups.push_back({tally.count, tally.smallest, describe_refusal(store, tally.largest), key.second});
  std::ranges::stable_sort(groups, std::greater(), [](const RefusalGroup& group) { return group.largest.requested; });
  return groups;
}

class Builder {
 public:
  Builder(Investigation& result, const ReportOptions& options)
      : result_(result), store_(*result.store), refusals_(store_.refusals), report_(result.report), options_(options) {}

  void build(size_t chosen) {
    report_.process = result_.members[chosen].summary;
    report_.processes.assign_range(std::views::transform(result_.members, &Member::summary));
    if (options_.device && !store_.catalog.devices.contains(*options_.device))
      throw AnalysisError({"error.no_device", report_.process.trace, *options_.device});
    for (const trace::Framework& framework : store_.catalog.frameworks)
      report_.frameworks.push_back(
          {framework.name(), framework.version(), framework.backend(), framework.not_followed().empty()});
    report_.events = store_.events;
    report_.coverage = store_.coverage;

    report_.moment = options_.moment.value_or(refusals_.failure ? MomentKind::kFailure : MomentKind::kPeak);
    if (report_.moment == MomentKind::kFailure && !refusals_.failure) choose_survived_refusal();
    describe_refusals();
    const std::optional<RefusalAt>& refusal =
        report_.moment == MomentKind::kRefusal ? refusals_.largest_survived : refusals_.failure;
    report_.device = options_.device.value_or(refusal ? refusal->device : busiest_device(store_));
    result_.moment = find_moment(refusal);
    const Replay state = store_.replay_to(result_.moment.position);
    show_moment(state,
                report_.moment == MomentKind::kFailure || report_.moment == MomentKind::kRefusal ? &*refusal : nullptr);
    explain_subject(state, chosen);
    report_.notes.append_range(store_.caveats());
    report_.notes.append_range(store_.stacks().problems());
  }

 private:
  void choose_survived_refusal() {
    if (!refusals_.largest_survived) throw AnalysisError({"error.no_refusal", report_.process.trace});
    report_.moment = MomentKind::kRefusal;
    // From here on it stands in for a failure.
    report_.recovered = options_.depth == Depth::kFixes && !store_.coverage.one_moment;
    if (report_.recovered) refusals_.failure = refusals_.largest_survived;
  }

  void describe_refusals() {
    if (refusals_.failure) {
      report_.failure = describe_refusal(store_, *refusals_.failure);
      const bool went_on = refusals_.went_on || report_.recovered;
      report_.caught = only_if(went_on || store_.coverage.recorded, went_on);
    }
    if (refusals_.largest_survived) report_.largest_survived = describe_refusal(store_, *refusals_.largest_survived);
    report_.survived_count = refusals_.survived_count;
    report_.recovered_count = refusals_.recovered_count;
    report_.survived = group_survived(store_);
  }

  Moment peak_moment() const { return store_.device(report_.device).peak.value_or(store_.end); }

  Moment find_moment(const std::optional<RefusalAt>& refusal) const {
    if (report_.moment == MomentKind::kPeak) return peak_moment();
    if (report_.moment == MomentKind::kEnd) return store_.end;
    if (report_.moment != MomentKind::kTime) return refusal->moment;
    if (!store_.at_time) throw AnalysisError({"error.past_the_end", report_.process.trace, store_.last_time});
    return *store_.at_time;
  }

  void show_moment(const Replay& state, const RefusalAt* refusal) {
    const Moment& moment = result_.moment;
    report_.moment_time = moment.time;
    report_.settings = store_.settings_at(moment.time);
    report_.holders = find_holders(store_, state, report_.device);
    report_.shapes = group_by_shape(report_.holders);
    for (const int ordinal : std::views::keys(store_.devices)) {
      if (ordinal == kHost) continue;
      MemoryState& device = report_.devices.emplace_back(describe_device(store_, state, ordinal, moment, refusal));
      if (store_.catalog.devices.size() < 2) continue;
      device.top_holders = ordinal == report_.device ? report_.holders : find_holders(store_, state, ordinal);
      device.top_holders.resize(std::min(device.top_holders.size(), kHoldersOfEachGpu));
    }
    if (report_.device == kHost || store_.devices.contains(kHost))
      report_.host = describe_device(store_, state, kHost, moment, refusal);
    const Position peak = peak_moment().position;
    report_.peak_holders =
        peak == moment.position ? report_.holders : find_holders(store_, store_.replay_to(peak), report_.device);
  }

  void explain_subject(const Replay& on_show, size_t chosen) {
    const RefusalAt* failure = refusals_.failure ? &*refusals_.failure : nullptr;
    const Moment moment = failure != nullptr ? failure->moment : peak_moment();
    const int ordinal = failure != nullptr ? failure->device : report_.device;
    const auto explain_state = [&](const Replay& state, const MemoryState& memory, const std::vector<Holder>& holders) {
      if (options_.depth == Depth::kFixes) {
        if (result_.members.size() > 1)
          report_.ranks = std::make_shared<Ranks>(compare_ranks(result_.members, chosen, holders));
        report_.fault = examine_fault(store_, report_.notes);
      }
      explain({store_, moment, state, memory, holders}, options_.depth, report_);
    };
    const MemoryState* shown = report_.find_device(ordinal);
    if (report_.moment == (failure != nullptr ? MomentKind::kFailure : MomentKind::kPeak) &&
        report_.device == ordinal && shown != nullptr)
      return explain_state(on_show, *shown, report_.holders);
    const Replay state = store_.replay_to(moment.position);
    explain_state(state, describe_device(store_, state, ordinal, moment, failure),
                  find_holders(store_, state, ordinal));
  }

  Investigation& result_;
  TraceStore& store_;
  Refusals& refusals_;
  Report& report_;
  const ReportOptions& options_;
};

}  // namespace

Investigation investigate(const std::vector<std::filesystem::path>& inputs, const ReportOptions& options) {
  Investigation result;
  std::vector<Message>& notes = result.report.notes;
  Run run = read_run(importers::open_inputs(expand_inputs(inputs, notes)), options.rank,
                     only_if(options.moment == MomentKind::kTime, options.time));
  if (run.numbered) notes.emplace_back("note.numbered");
  result.store = std::move(run.store);
  result.members = std::move(run.members);
  Builder(result, options).build(run.chosen);
  return result;
}

Investigation investigate_member(const Member& member, const ReportOptions& options) {
  Investigation result{std::make_unique<TraceStore>(member.open())};
  result.members = {{summarise(*result.store), member.open}};
  result.members[0].summary.rank = member.summary.rank;
  Builder(result, options).build(0);
  return result;
}

}  // namespace whyoom
