#include "analyzer/explain/advice/adviser.h"

#include <fmt/core.h>

#include <algorithm>

namespace whyoom {

Adviser::Adviser(const Scene& scene, const Report& report)
    : scene(scene),
      report(report),
      request(*report.failure),
      pool(find_pool(scene.history, scene.state, request.device)),
      replayer(pool) {}

uint64_t Adviser::row(RowKind kind, std::string_view framework) const {
  return std::max<int64_t>(scene.device.ledger.bytes(kind, framework).value_or(0), 0);
}

std::string Adviser::setting(const std::string& name) const {
  if (const auto found = scene.settings.find(name); found != scene.settings.end()) return found->second;
  for (const std::string& entry : scene.history.catalog->process.environment()) {
    if (entry.starts_with(name + "=")) return entry.substr(name.size() + 1);
  }
  return {};
}

uint64_t Adviser::held() const {
  const PoolReport* own = scene.device.find_pool(pool.heap);
  const Totals& totals = own != nullptr ? own->current : scene.device.main().current;
  // A log may give the tensors and the room beside them, but no total.
  if (totals.reserved == 0) return totals.allocated + row(RowKind::kHoles);
  // cudaMallocAsync caps what is in use.
  return scene.history.catalog->heaps[pool.heap].memory() == trace::STREAM_ORDERED ? totals.allocated : totals.reserved;
}

std::vector<Outcome> Adviser::replay(Replayer& on, const std::vector<Variant>& variants) {
  if (variants.empty()) return {};
  std::vector<Outcome> outcomes = on.run(variants);
  remedies.not_replayed = on.obstacle();
  if (!outcomes.empty() && remedies.trials.empty()) remedies.trials.push_back(on.unchanged());
  remedies.trials.insert(remedies.trials.end(), outcomes.begin(), outcomes.end());
  return outcomes;
}

Remedy Adviser::remedy(const Alternative& change, const Outcome* outcome, std::string_view reason) {
  return {fmt::format("{}{} ({}).", change.instruction, reason,
                      outcome != nullptr ? "replayed: " + outcome->summary() : "not replayed"),
          change.environment,
          {},
          outcome != nullptr ? std::optional(*outcome) : std::nullopt};
}

void Adviser::rule_out(const std::string& name, const Outcome& outcome) {
  wont_help.push_back(fmt::format("{} (replayed: {}).", name, outcome.summary()));
}

}  // namespace whyoom
