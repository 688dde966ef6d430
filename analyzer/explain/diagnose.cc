#include "analyzer/explain/diagnose.h"

#include <utility>

#include "analyzer/explain/rules/rules.h"
#include "analyzer/memory/ledger.h"
#include "analyzer/phases/categories.h"
#include "analyzer/phases/loop.h"

namespace whyoom {
namespace {

using rules::Suspect;
using rules::Weight;
using Rule = rules::Result (*)(const Case&);

constexpr Rule kForAnyJob[] = {rules::leak, rules::survived_refusal};
constexpr Rule kForFailures[] = {
    rules::configured_limit, rules::other_process,   rules::stray_contexts, rules::starved_library,
    rules::library_overhead, rules::activations,     rules::model_state,    rules::huge_tensor,
    rules::fragmentation,    rules::reference_cycle, rules::outlier_batch,  rules::spike,
    rules::deferred_frees,   rules::private_pool,    rules::workspace,      rules::imbalance,
    rules::dataset_on_gpu,   rules::pinned_host,
};

// Where the first is found, the second is only another name for it.
constexpr std::pair<std::string_view, std::string_view> kSameBytes[] = {
    {"reference_cycle", "leak"},       {"outlier_batch", "activations"},  {"evaluation_spike", "activations"},
    {"private_pool", "fragmentation"}, {"dataset_on_gpu", "huge_tensor"}, {"workspace", "huge_tensor"},
    {"leak", "huge_tensor"},           {"growing_cache", "huge_tensor"}};

auto find(std::vector<Suspect>& suspects, std::string_view pattern) {
  return std::ranges::find_if(suspects, [&](const Suspect& one) { return one.finding.pattern == pattern; });
}

std::optional<Survivor> refused_block(const Scene& scene, Places& places) {
  const std::optional<RefusalAt>& fatal = scene.history.refusals.fatal;
  if (!fatal || !is_main(scene, fatal->by_pool)) return std::nullopt;
  const trace::Refusal& refusal = fatal->refusal;
  return Survivor{.bytes = refusal.requested(),
                  .site = refusal.site(),
                  .tensor = refusal.tensor(),
                  .place = places.find(refusal.site()).place,
                  .heap = static_cast<uint16_t>(refusal.heap()),
                  .main = true};
}

// Whether the trace has the job's first step, and every one since.
bool has_every_step(const History& history, const Lifetimes& lifetimes) {
  // Of a job whose history was cut, what is left may begin with its model in place.
  const bool inherits = std::ranges::any_of(lifetimes.survivors, [&](const Survivor& block) {
    return block.main && lifetimes.places[block.place].order == 0;
  });
  return !history.thinned && !inherits && history.lost_events == 0 && history.catalog->process.attach_unix_us() == 0;
}

// What follows the loop would otherwise count as a part of its last step.
bool failed_in_loop(const Lifetimes& lifetimes, const std::optional<Survivor>& request) {
  const uint64_t step = lifetimes.steps.current().number;
  const bool runs_another_model = std::ranges::any_of(lifetimes.places, [&](const PlaceLife& life) {
    return life.role == Role::kModel && life.first_step == step && !life.in_loop;
  });
  if (!request || runs_another_model) return false;
  const PlaceLife& life = lifetimes.places[request->place];
  return life.in_loop || life.active_steps > 1 || life.role == Role::kBackward || life.role == Role::kOptimizer;
}

void sum_categories(const Scene& scene, Diagnosis& diagnosis) {
  std::array<uint64_t, kCategoryNames.size()> bytes{};
  for (const LiveBlock& live : live_blocks(scene.state, scene.device.device)) {
    if (live.block.waiting || !is_pool(scene.history.catalog->heaps[live.heap])) continue;
    bytes[static_cast<size_t>(diagnosis.categories.of(live.block.site, live.block.requested))] += live.block.requested;
  }
  const auto of = [&](Category category) { return bytes[static_cast<size_t>(category)]; };
  if (of(Category::kParameters) + of(Category::kActivations) != 0) diagnosis.category_bytes = bytes;
}

// Where the arithmetic found a cause of its own, the bulk of the job's memory is beside the point.
bool names_the_pattern(const Suspect& suspect, const Case& job) {
  const bool large = rules::at_least(suspect.finding.bytes, 20, job.pool_size());
  switch (job.cause()) {
    case Cause::kCapacity:
      return suspect.weight >= Weight::kBulk;
    case Cause::kOtherProcess:
      return suspect.finding.pattern == "stray_contexts" && suspect.weight == Weight::kTrapped;
    case Cause::kOutsideAllocator:
      return suspect.weight >= Weight::kChange && rules::at_least(suspect.finding.bytes, 30, job.device().total_bytes);
    default:
      if (suspect.weight == Weight::kUnusual) return rules::at_least(suspect.finding.bytes, 50, job.pool_size());
      return suspect.weight >= Weight::kChange && (!job.failed() || large || suspect.weight == Weight::kTrapped);
  }
}

std::vector<Suspect> find_suspects(const Case& job) {
  std::vector<Suspect> suspects;
  const auto apply = [&](std::span<const Rule> some) {
    for (const Rule rule : some) {
      // A log may show a cause without its size.
      if (rules::Result suspect = rule(job); suspect && suspect->finding.bytes != 0)
        suspects.push_back(std::move(*suspect));
    }
  };
  if (!job.failed() || job.report().verdict.out_of_memory) apply(kForAnyJob);
  if (job.failed() && job.report().verdict.out_of_memory) apply(kForFailures);
  for (const auto& [better, worse] : kSameBytes) {
    const auto kept = find(suspects, better);
    const auto other = find(suspects, worse);
    if (kept == suspects.end() || other == suspects.end() || other->restates == job.cause()) continue;
    if (rules::at_least(kept->finding.bytes, 30, other->finding.bytes)) suspects.erase(other);
  }
  std::ranges::stable_sort(suspects, std::greater(), [&](const Suspect& one) {
    const bool leads = names_the_pattern(one, job);
    return std::tuple(leads, !leads && one.restates == job.cause(), leads ? one.weight : Weight::kAside,
                      one.finding.bytes);
  });
  return suspects;
}

void add_to_verdict(std::vector<Suspect>& suspects, const Case& job, Verdict& verdict) {
  for (Suspect& suspect : suspects) suspect.finding.in_verdict = suspect.restates == verdict.cause;
  if (suspects.empty()) return;
  Finding& best = suspects.front().finding;
  if (names_the_pattern(suspects.front(), job)) {
    best.in_verdict = true;
    verdict.pattern = best.pattern;
    std::vector<std::string> evidence = best.evidence;
    if (verdict.cause == Cause::kCapacity) {
      verdict.summary = best.summary;
    } else if (job.failed()) {
      evidence.push_back(std::exchange(verdict.summary, best.summary));
    } else {
      verdict.summary += fmt::format(" But there is {}: {}", best.title, best.summary);
    }
    verdict.line = best.line;
    verdict.evidence.insert(verdict.evidence.begin(), evidence.begin(), evidence.end());
  } else if (suspects.front().restates != verdict.cause) {
    return;
  }
  verdict.fixes.insert(verdict.fixes.end(), best.fixes.begin(), best.fixes.end());

  // Where a few blocks are most of the bulk, they are the place to start.
  const auto huge = find(suspects, "huge_tensor");
  if (verdict.pattern == "activations" && huge != suspects.end()) {
    huge->finding.in_verdict = true;
    verdict.evidence.insert(verdict.evidence.begin(), huge->finding.summary);
    if (huge->finding.fixes.size() > 1) verdict.fixes.insert(verdict.fixes.begin(), huge->finding.fixes.front());
  }
}

}  // namespace

void diagnose(const Scene& scene, Report& report) {
  const Census& census = *scene.history.census;
  Places places = census.places();
  std::optional<Loop> loop = find_loop(census, census.main_heap(scene.device.device));
  std::optional<Survivor> request = refused_block(scene, places);
  Lifetimes lifetimes = follow_blocks(scene, loop ? &*loop : nullptr, places);
  if (loop && recast_loop_over_layers(lifetimes, census, *loop)) loop.reset();

  auto diagnosis = std::make_shared<Diagnosis>();
  diagnosis->device = scene.device.device;
  diagnosis->categories = find_categories(lifetimes, places);
  sum_categories(scene, *diagnosis);
  const uint64_t step = lifetimes.steps.current().number;
  if (request) request->step = step;
  const bool numbered = loop && loop->exact && step > 1;
  if (numbered) {
    diagnosis->steps = lifetimes.steps.all();
    diagnosis->step_count = step;
    if (report.failure && failed_in_loop(lifetimes, request) && has_every_step(scene.history, lifetimes))
      diagnosis->failed_step = step;
  }

  const Case job(scene, census, report, std::move(lifetimes), diagnosis->categories, request, loop ? &*loop : nullptr);
  std::vector<Suspect> suspects = find_suspects(job);
  add_to_verdict(suspects, job, report.verdict);
  for (Suspect& suspect : suspects) {
    if (suspect.growth) diagnosis->growth = suspect.growth;
    diagnosis->findings.push_back(std::move(suspect.finding));
  }
  report.diagnosis = std::move(diagnosis);
}

}  // namespace whyoom
