#include "analyzer/analyze.h"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/compare/compare_ranks.h"
#include "analyzer/explain/advice/advise.h"
#include "analyzer/explain/diagnose.h"
#include "analyzer/explain/verdict.h"
#include "analyzer/fault/fault.h"
#include "analyzer/investigation.h"
#include "analyzer/memory/devices.h"
#include "analyzer/memory/holders.h"
#include "analyzer/memory/stated.h"
#include "analyzer/store/caveats.h"
#include "analyzer/store/inputs.h"
#include "analyzer/units.h"

namespace whyoom {
namespace {

constexpr size_t kHoldersOfEachGpu = 5;

// The fullest GPU, or the host if the job used only pinned memory.
int busiest_device(const History& history) {
  const auto busiest = std::ranges::max_element(history.devices, {}, [](const auto& device) {
    const uint64_t peak = peak_usage(device.second.usage).peak.requested;
    return std::tuple(peak != 0, device.first != kHost, peak);
  });
  return busiest != history.devices.end() ? busiest->first : 0;
}

class Builder {
 public:
  Builder(const Run& run, Investigation& result)
      : run_(run),
        history_(result.history),
        catalog_(*history_.catalog),
        report_(result.report),
        stacks_(*result.stacks),
        moment_(result.moment) {}

  void build(const ReportOptions& options) {
    const Refusals& refusals = history_.refusals;
    if (options.device && !catalog_.devices.contains(*options.device)) {
      throw InputError(fmt::format("{}: the process did not use GPU {}", report_.process.trace, *options.device));
    }
    if (refusals.fatal) report_.failure = describe(*refusals.fatal);
    if (refusals.fatal) apply_statement(history_, *report_.failure);
    if (refusals.largest_survived) report_.largest_survived = describe(*refusals.largest_survived);
    report_.survived_count = refusals.survived_count;
    report_.survived = group_survived();
    for (const trace::Framework& framework : catalog_.frameworks) {
      report_.frameworks.push_back(
          {framework.name(), framework.version(), framework.backend(), framework.not_followed().empty()});
    }

    report_.moment = options.moment.value_or(refusals.fatal ? MomentKind::kFailure : MomentKind::kPeak);
    if (report_.moment == MomentKind::kFailure && !refusals.fatal) report_.moment = MomentKind::kRefusal;
    const std::optional<RefusalAt>& refusal =
        report_.moment == MomentKind::kRefusal ? refusals.largest_survived : refusals.fatal;
    report_.device = options.device.value_or(refusal ? refusal->device : busiest_device(history_));
    moment_ = find_moment(refusal);
    const bool at_refusal = report_.moment == MomentKind::kFailure || report_.moment == MomentKind::kRefusal;
    const Replay state = history_.replay_to(moment_.position);
    show_moment(state, moment_, at_refusal ? &*refusal : nullptr);

    report_.events = history_.events;
    report_.lost_events = history_.lost_events;
    report_.complete = history_.complete;
    report_.one_moment = shows_one_moment(catalog_);
    explain(state, options);
    for (std::string& note : list_caveats(history_)) report_.notes.push_back(std::move(note));
    for (const std::string& note : stacks_.problems()) report_.notes.push_back(note);
  }

 private:
  const DeviceHistory& device_history(int ordinal) const {
    static const DeviceHistory unused;
    const auto found = history_.devices.find(ordinal);
    return found != history_.devices.end() ? found->second : unused;
  }

  Moment peak_moment() const {
    const Usage& usage = peak_usage(device_history(report_.device).usage);
    return usage.peak.requested != 0 ? Moment{usage.peak_position, usage.peak_time} : history_.end;
  }

  Moment find_moment(const std::optional<RefusalAt>& refusal) const {
    switch (report_.moment) {
      case MomentKind::kPeak:
        return peak_moment();
      case MomentKind::kEnd:
        return history_.end;
      case MomentKind::kTime:
        if (history_.at_time) return *history_.at_time;
        throw InputError(
            fmt::format("{}: the trace ends after {}", report_.process.trace, format_duration(history_.last_time)));
      default:
        if (refusal) return refusal->moment;
        throw InputError(fmt::format("{}: no request was refused; try --at peak", report_.process.trace));
    }
  }

  void show_moment(const Replay& state, const Moment& moment, const RefusalAt* refusal) {
    report_.moment_time = moment.time;
    report_.settings = settings_at(moment.time);
    report_.holders = find_holders(state, catalog_, stacks_, report_.device);
    for (const auto& [ordinal, device] : history_.devices) {
      DeviceReport described = describe_device(state, ordinal, moment, refusal);
      if (ordinal != kHost && catalog_.devices.size() > 1) {
        described.top_holders =
            ordinal == report_.device ? report_.holders : find_holders(state, catalog_, stacks_, ordinal);
        described.top_holders.resize(std::min(described.top_holders.size(), kHoldersOfEachGpu));
      }
      if (ordinal == kHost) {
        report_.host = std::move(described);
      } else {
        report_.devices.push_back(std::move(described));
      }
    }
    if (report_.device == kHost && !report_.host) report_.host = describe_device(state, kHost, moment, refusal);
    report_.shapes = group_by_shape(report_.holders);
    const Position peak = peak_moment().position;
    report_.peak_holders = peak == moment.position
                               ? report_.holders
                               : find_holders(history_.replay_to(peak), catalog_, stacks_, report_.device);
  }

  std::map<std::string, std::string> settings_at(uint64_t time) const {
    std::map<std::string, std::string> settings;
    for (const auto& [since, setting] : history_.settings) {
      if (since <= time) settings[setting.name()] = setting.value();
    }
    std::erase_if(settings, [](const auto& setting) { return setting.second.empty(); });
    return settings;
  }

  DeviceReport describe_device(const Replay& state, int ordinal, const Moment& moment, const RefusalAt* refusal) {
    return whyoom::describe_device(history_, stacks_, state, ordinal, moment, refusal);
  }

  std::vector<RefusalGroup> group_survived() {
    std::map<HolderKey, RefusalGroup> by_holder;
    for (const auto& [site, survived] : history_.refusals.survived) {
      RefusedRequest request = describe(survived.largest);
      RefusalGroup& group = by_holder[holder_key(request.where)];
      group.smallest = group.count == 0 ? survived.smallest : std::min(group.smallest, survived.smallest);
      if (group.count == 0 || request.requested > group.largest.requested) group.largest = std::move(request);
      group.count += survived.count;
    }
    std::vector<RefusalGroup> groups;
    groups.reserve(by_holder.size());
    for (auto& [key, group] : by_holder) groups.push_back(std::move(group));
    std::ranges::stable_sort(groups, std::greater(), [](const RefusalGroup& group) { return group.largest.requested; });
    return groups;
  }

  RefusedRequest describe(const RefusalAt& found) {
    const trace::Refusal& refusal = found.refusal;
    return {found.device,
            refusal.has_requested() ? std::optional(refusal.requested()) : std::nullopt,
            refusal.growth(),
            refusal.limit(),
            found.moment.time,
            refusal.lane(),
            static_cast<uint16_t>(refusal.heap()),
            found.by_pool,
            refusal.harmless(),
            catalog_.heaps[refusal.heap()].framework(),
            refusal.call(),
            refusal.error(),
            refusal.error_name(),
            catalog_.shape(refusal.tensor()),
            stacks_.with_source(refusal.site()),
            catalog_.heaps[refusal.heap()].memory() == trace::PAGEABLE};
  }

  void explain(const Replay& on_show, const ReportOptions& options) {
    const std::optional<RefusalAt>& fatal = history_.refusals.fatal;
    const Moment moment = fatal ? fatal->moment : peak_moment();
    const int ordinal = fatal ? fatal->device : report_.device;
    const std::map<std::string, std::string> settings = settings_at(moment.time);
    const auto explain_scene = [&](const Replay& state, const DeviceReport& device,
                                   const std::vector<Holder>& holders) {
      std::optional<DeviceReport> sharer;
      for (const auto& [gpu, card] : catalog_.devices) {
        if (fatal && ordinal == kHost && card.integrated()) sharer = describe_device(state, gpu, moment, &*fatal);
      }
      report_.verdict = fatal ? judge_failure({*report_.failure, device, holders, settings, has_hidden_pool(catalog_),
                                               sharer ? &*sharer : nullptr, report_.one_moment,
                                               catalog_.process.missed_driver_blocks()})
                              : judge_no_failure(history_);
      if (options.figures_only) return;
      if (run_.members.size() > 1)
        report_.ranks = std::make_shared<Ranks>(compare_ranks(run_.members, run_.chosen, holders));
      const Scene scene{history_, stacks_, moment, state, device, holders, settings};
      diagnose(scene, report_);
      advise(scene, report_);
      examine_fault(scene, report_);
    };
    const DeviceReport* shown = report_.find_device(ordinal);
    if (report_.moment == (fatal ? MomentKind::kFailure : MomentKind::kPeak) && report_.device == ordinal &&
        shown != nullptr) {
      return explain_scene(on_show, *shown, report_.holders);
    }
    const Replay state = history_.replay_to(moment.position);
    explain_scene(state, describe_device(state, ordinal, moment, fatal ? &*fatal : nullptr),
                  find_holders(state, catalog_, stacks_, ordinal));
  }

  const Run& run_;
  const History& history_;
  const Catalog& catalog_;
  Report& report_;
  Stacks& stacks_;
  Moment& moment_;
};

Investigation build(Run run, std::vector<std::string> notes, const ReportOptions& options) {
  auto stacks = std::make_unique<Stacks>(*run.history.catalog);
  Investigation result{std::move(run.history), std::move(stacks), {}, {}};
  result.report.notes = std::move(notes);
  result.report.process = run.members[run.chosen].summary;
  for (const Member& member : run.members) result.report.processes.push_back(member.summary);
  Builder(run, result).build(options);
  result.members = std::move(run.members);
  return result;
}

}  // namespace

Investigation investigate(const std::vector<std::filesystem::path>& inputs, const ReportOptions& options) {
  std::vector<std::string> notes;
  Run run = read_run(importers::open_inputs(expand_inputs(inputs, notes)), options);
  return build(std::move(run), std::move(notes), options);
}

Investigation investigate(History history, const ReportOptions& options) {
  return build({{{summarise(history), {}}}, 0, std::move(history)}, {}, options);
}

Report analyze(const std::vector<std::filesystem::path>& inputs, const ReportOptions& options) {
  return investigate(inputs, options).report;
}

}  // namespace whyoom
