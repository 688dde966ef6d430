#include "analyzer/store/processes.h"

#include <fmt/core.h>

#include <algorithm>
#include <mutex>
#include <numeric>

#include "analyzer/parallel.h"

namespace whyoom {
namespace {

// The launcher's own word on which GPU is this process's.
std::optional<int> local_rank(const trace::Process& process) {
  for (const std::string_view name : {"LOCAL_RANK=", "OMPI_COMM_WORLD_LOCAL_RANK=", "SLURM_LOCALID="}) {
    for (const std::string& variable : process.environment()) {
      if (variable.starts_with(name)) return static_cast<int>(std::strtol(variable.c_str() + name.size(), nullptr, 10));
    }
  }
  return std::nullopt;
}

std::vector<ProcessGpu> list_gpus(const History& history) {
  std::vector<ProcessGpu> gpus;
  for (const auto& [ordinal, device] : history.devices) {
    if (ordinal == kHost) continue;
    const Totals& peak = device.usage.main().peak;
    ProcessGpu& gpu = gpus.emplace_back(ProcessGpu{ordinal, {}, 0, peak.requested, peak.reserved});
    if (const auto card = history.catalog->devices.find(ordinal); card != history.catalog->devices.end()) {
      gpu.uuid = card->second.uuid();
      gpu.total_bytes = card->second.total_bytes();
    }
  }
  const std::optional<int> assigned = local_rank(history.catalog->process);
  std::ranges::stable_sort(gpus, std::greater(), [&](const ProcessGpu& gpu) {
    return std::pair(gpu.device == assigned && gpu.peak_requested != 0, gpu.peak_requested);
  });
  return gpus;
}

}  // namespace

const Usage& peak_usage(const DeviceUsage& usage) {
  return usage.main().peak.requested != 0 ? usage.main() : usage.managed;
}

ProcessSummary summarise(const History& history) {
  const trace::Process& process = history.catalog->process;
  const std::optional<RefusalAt>& fatal = history.refusals.fatal;
  ProcessSummary summary{history.file->path(),
                         process.host(),
                         process.pid(),
                         process.rank(),
                         {process.command().begin(), process.command().end()},
                         fatal.has_value(),
                         0,
                         history.ending.status,
                         history.ending.signal,
                         fatal ? std::optional(process.start_unix_us() + fatal->moment.time) : std::nullopt,
                         list_gpus(history)};
  for (const ProcessGpu& gpu : summary.gpus)
    summary.peak_requested = std::max(summary.peak_requested, gpu.peak_requested);
  return summary;
}

Run read_run(std::vector<importers::TraceOpener> traces, const ReportOptions& options) {
  const std::optional<uint64_t> time = options.moment == MomentKind::kTime ? std::optional(options.time) : std::nullopt;
  std::vector<ProcessSummary> summaries(traces.size());
  std::mutex mutex;
  std::optional<std::tuple<uint64_t, uint64_t, size_t>> best;
  Run run;
  for_each_in_parallel(traces.size(), [&](size_t index) {
    History history = read_history(traces[index](), time);
    const ProcessSummary& summary = summaries[index] = summarise(history);
    if (options.rank && summary.rank != *options.rank) return;
    const std::tuple precedence(summary.failed_unix_us.value_or(UINT64_MAX), ~summary.peak_requested, index);
    const std::lock_guard lock(mutex);
    if (best && precedence >= *best) return;
    best = precedence;
    std::swap(run.history, history);
  });
  if (!best) throw InputError(fmt::format("no trace is of rank {}", options.rank.value_or(0)));

  std::vector<size_t> order(traces.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t index) { return summaries[index].rank; });
  for (const size_t index : order) {
    if (index == std::get<2>(*best)) run.chosen = run.members.size();
    run.members.push_back({std::move(summaries[index]), std::move(traces[index])});
  }
  return run;
}

}  // namespace whyoom
