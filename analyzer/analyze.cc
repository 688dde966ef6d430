#include "analyzer/analyze.h"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/caveats.h"
#include "analyzer/diagnosis/diagnose.h"
#include "analyzer/fault.h"
#include "analyzer/fixes/advise.h"
#include "analyzer/fragmentation.h"
#include "analyzer/holders.h"
#include "analyzer/inputs.h"
#include "analyzer/investigation.h"
#include "analyzer/units.h"
#include "analyzer/verdict.h"
#include "importers/open.h"

namespace whyoom {
namespace {

// The usage whose peak stands for a device: managed memory only where there is nothing else.
const Usage& peak_usage(const DeviceUsage& usage) {
  return usage.main().peak.requested != 0 ? usage.main() : usage.managed;
}

// The fullest GPU, or the host if the job used only pinned memory.
int busiest_device(const History& history) {
  const auto busiest = std::ranges::max_element(history.devices, {}, [](const auto& device) {
    const uint64_t peak = peak_usage(device.second.usage).peak.requested;
    return std::tuple(peak != 0, device.first != kHost, peak);
  });
  return busiest != history.devices.end() ? busiest->first : 0;
}

ProcessSummary summarise(const History& history) {
  const trace::Process& process = history.catalog->process;
  ProcessSummary summary{history.file->path(),
                         process.host(),
                         process.pid(),
                         process.rank(),
                         {process.command().begin(), process.command().end()},
                         history.refusals.fatal.has_value(),
                         0,
                         history.ending.status,
                         history.ending.signal};
  for (const auto& [ordinal, device] : history.devices) {
    if (ordinal != kHost) summary.peak_requested = std::max(summary.peak_requested, device.usage.main().peak.requested);
  }
  return summary;
}

History choose_process(const std::vector<std::filesystem::path>& traces, const ReportOptions& options, Report& report) {
  std::optional<History> chosen;
  std::pair<uint64_t, uint64_t> best;
  for (const importers::TraceOpener& open : importers::open_inputs(traces)) {
    History history =
        read_history(open(), options.moment == MomentKind::kTime ? std::optional(options.time) : std::nullopt);
    const ProcessSummary& summary = report.processes.emplace_back(summarise(history));
    if (options.rank && summary.rank != *options.rank) continue;
    const std::optional<RefusalAt>& fatal = history.refusals.fatal;
    const std::pair precedence(fatal ? history.catalog->process.start_unix_us() + fatal->moment.time : ~uint64_t{0},
                               ~summary.peak_requested);
    if (chosen && precedence >= best) continue;
    best = precedence;
    report.process = summary;
    chosen = std::move(history);
  }
  if (!chosen) throw InputError(fmt::format("no trace is of rank {}", options.rank.value_or(0)));
  std::ranges::stable_sort(report.processes, {}, &ProcessSummary::rank);
  return std::move(*chosen);
}

class Builder {
 public:
  explicit Builder(Investigation& result)
      : history_(result.history),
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
    if (refusals.largest_survived) report_.largest_survived = describe(*refusals.largest_survived);
    report_.survived_count = refusals.survived_count;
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
    show_moment(state, moment_, at_refusal ? std::optional(refusal->device) : std::nullopt);

    report_.events = history_.events;
    report_.lost_events = history_.lost_events;
    report_.complete = history_.complete;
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

  void show_moment(const Replay& state, const Moment& moment, std::optional<int> refusing_device) {
    report_.moment_time = moment.time;
    report_.settings = settings_at(moment.time);
    for (const auto& [ordinal, device] : history_.devices) {
      DeviceReport described = describe_device(state, ordinal, moment.time, ordinal == refusing_device);
      if (ordinal == kHost) {
        report_.host = std::move(described);
      } else {
        report_.devices.push_back(std::move(described));
      }
    }
    if (report_.device == kHost && !report_.host) report_.host = describe_device(state, kHost, moment.time, false);
    report_.holders = find_holders(state, catalog_, stacks_, report_.device);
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

  DeviceReport describe_device(const Replay& state, int ordinal, uint64_t time, bool at_refusal) {
    const DeviceHistory& whole_run = device_history(ordinal);
    const DeviceUsage& now = state.device(ordinal);
    DeviceReport device;
    device.device = ordinal;
    if (const auto card = catalog_.devices.find(ordinal); card != catalog_.devices.end()) {
      device.name = card->second.name();
      device.uuid = card->second.uuid();
      device.total_bytes = card->second.total_bytes();
    }
    const auto figures = [](Figures over_run, const Figures& at_moment) {
      over_run.current = at_moment.current;
      return over_run;
    };
    const std::optional<RefusalAt>& fatal = history_.refusals.fatal;
    // A pool's very first request may be the one that fails.
    if (whole_run.usage.pool.seen || (fatal && fatal->by_pool && fatal->device == ordinal)) {
      device.pool = figures(whole_run.usage.pool, now.pool);
    }
    device.driver = figures(whole_run.usage.driver, now.driver);
    device.managed_bytes = now.managed.current.requested;
    device.imported_bytes = now.imported.current.requested;
    device.contexts_created = whole_run.contexts_created;
    if (whole_run.modules_loaded != 0) device.modules_loaded = whole_run.modules_loaded;
    const auto occupancy =
        estimate_occupancy(whole_run.samples, device.total_bytes, catalog_.process.pid(), time, at_refusal);
    device.ledger = build_ledger(state, catalog_, stacks_, device, occupancy);
    if (ordinal != kHost) device.fragmentation = measure_fragmentation(state, catalog_, stacks_, ordinal);
    return device;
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
            catalog_.heaps[refusal.heap()].framework(),
            refusal.call(),
            refusal.error(),
            refusal.error_name(),
            catalog_.shape(refusal.tensor()),
            stacks_.with_source(refusal.site())};
  }

  void explain(const Replay& on_show, const ReportOptions& options) {
    const std::optional<RefusalAt>& fatal = history_.refusals.fatal;
    const Moment moment = fatal ? fatal->moment : peak_moment();
    const int ordinal = fatal ? fatal->device : report_.device;
    const std::map<std::string, std::string> settings = settings_at(moment.time);
    const auto explain_scene = [&](const Replay& state, const DeviceReport& device,
                                   const std::vector<Holder>& holders) {
      report_.verdict = fatal ? judge_failure({*report_.failure, device, holders, settings, has_hidden_pool(catalog_)})
                              : judge_no_failure();
      if (options.figures_only) return;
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
    explain_scene(state, describe_device(state, ordinal, moment.time, fatal.has_value()),
                  find_holders(state, catalog_, stacks_, ordinal));
  }

  Verdict judge_no_failure() const {
    Verdict verdict;
    if (!history_.complete) {
      verdict.summary = "No request had failed where the trace stops, which is before the job did.";
      return verdict;
    }
    if (history_.ending.died_of_out_of_memory()) {
      verdict.summary = "The job ended with an OutOfMemoryError, but no refused request was recorded.";
      return verdict;
    }
    if (has_hidden_pool(catalog_) && !history_.ending.went_well()) {
      verdict.summary = "No driver call failed for good, but a refusal inside the framework's pool would not show.";
      return verdict;
    }
    verdict.cause = Cause::kNone;
    verdict.summary =
        report_.survived_count == 0
            ? "No request for memory was refused."
            : fmt::format("The job survived {}.", format_count(report_.survived_count, "refused request"));
    return verdict;
  }

  const History& history_;
  const Catalog& catalog_;
  Report& report_;
  Stacks& stacks_;
  Moment& moment_;
};

Investigation build(History history, Report report, const ReportOptions& options) {
  auto stacks = std::make_unique<Stacks>(*history.catalog);
  Investigation result{std::move(history), std::move(stacks), {}, std::move(report)};
  Builder(result).build(options);
  return result;
}

}  // namespace

Investigation investigate(const std::vector<std::filesystem::path>& inputs, const ReportOptions& options) {
  Report report;
  History history = choose_process(expand_inputs(inputs, report.notes), options, report);
  return build(std::move(history), std::move(report), options);
}

Investigation investigate(History history, const ReportOptions& options) {
  Report report;
  report.processes = {report.process = summarise(history)};
  return build(std::move(history), std::move(report), options);
}

Report analyze(const std::vector<std::filesystem::path>& inputs, const ReportOptions& options) {
  return investigate(inputs, options).report;
}

}  // namespace whyoom
