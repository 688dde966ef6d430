#include "analyzer/store/processes.h"

#include <algorithm>
#include <mutex>
#include <ranges>

#include "analyzer/parallel.h"
#include "analyzer/store/launches.h"

namespace whyoom {
namespace {

// The launcher's own word on which GPU is this process's.
std::optional<int> local_rank(const trace::Process& process) {
  for (const std::string_view name : {"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"}) {
    if (const auto value = variable_of(process, name))
      return static_cast<int>(std::strtol(value->c_str(), nullptr, 10));
  }
  return std::nullopt;
}

std::vector<ProcessGpu> list_gpus(const TraceStore& store) {
  std::vector<ProcessGpu> gpus;
  for (const auto& [ordinal, device] : store.devices) {
    if (ordinal == kHost) continue;
    const Totals& peak = device.usage.main().peak;
    const trace::Device& card = store.catalog.card(ordinal);
    gpus.push_back({ordinal, card.uuid(), card.total_bytes(), peak.requested, peak.reserved, device.process_peak});
  }
  const std::optional<int> assigned = local_rank(store.catalog.process);
  std::ranges::stable_sort(gpus, std::greater(), [&](const ProcessGpu& gpu) {
    return std::pair(gpu.device == assigned && gpu.peak_requested != 0, gpu.peak_requested);
  });
  return gpus;
}

}  // namespace

ProcessSummary summarise(const TraceStore& store) {
  const trace::Process& process = store.catalog.process;
  const std::optional<RefusalAt>& failure = store.refusals.failure;
  ProcessSummary summary{
      store.file->path(),
      process.host(),
      process.pid(),
      process.rank(),
      {std::from_range, process.command()},
      failure.has_value(),
      0,
      store.ending.status,
      store.ending.signal,
      failure.transform([&](const RefusalAt& at) { return process.start_unix_us() + at.moment.time; }),
      list_gpus(store),
      store.coverage};
  for (const ProcessGpu& gpu : summary.gpus)
    summary.peak_requested = std::max(summary.peak_requested, gpu.peak_requested);
  return summary;
}

Run read_run(std::vector<importers::TraceOpener> traces, std::optional<uint32_t> rank, std::optional<uint64_t> time) {
  std::vector<ProcessSummary> summaries(traces.size());
  std::vector<Lifespan> spans(traces.size());
  const auto precedence = [&](size_t index) {
    const ProcessSummary& summary = summaries[index];
    return std::tuple(rank.value_or(summary.rank) != summary.rank, summary.failed_unix_us.value_or(UINT64_MAX),
                      ~summary.peak_requested, index);
  };
  Run run;
  std::mutex mutex;
  size_t kept = 0;
  for_each_in_parallel(traces.size(), [&](size_t index) {
    auto store = std::make_unique<TraceStore>(traces[index](), time, TraceStore::kCacheBytes / traces.size());
    summaries[index] = summarise(*store);
    spans[index] = {store->catalog.process, store->catalog.process.start_unix_us() + store->last_time};
    const std::lock_guard lock(mutex);
    if (run.store && precedence(kept) < precedence(index)) return;
    kept = index;
    std::swap(run.store, store);
  });

  const std::vector<size_t> workers = order_unranked_workers(spans);
  for (const auto [number, index] : std::views::enumerate(workers)) summaries[index].rank = number;
  run.numbered = !workers.empty();
  std::vector order(std::from_range, std::views::iota(size_t{0}, traces.size()));
  const auto best = std::ranges::min_element(order, {}, precedence);
  if (best == order.end() || std::get<0>(precedence(*best))) throw AnalysisError({"error.no_rank", rank.value_or(0)});
  const size_t chosen = *best;
  if (chosen != kept) run.store = std::make_unique<TraceStore>(traces[chosen](), time);
  std::ranges::stable_sort(order, {}, [&](size_t index) { return summaries[index].rank; });
  for (const size_t index : order) {
    if (index == chosen) run.chosen = run.members.size();
    run.members.push_back({std::move(summaries[index]), std::move(traces[index])});
  }
  return run;
}

}  // namespace whyoom
