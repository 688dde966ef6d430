// Memory that grows with every step: blocks that are never freed, or one that is replaced by an ever larger one.
#include <algorithm>

#include "analyzer/explain/rules/rules.h"

namespace whyoom::rules {
namespace {

constexpr uint64_t kFewestBirths = 3;
constexpr uint64_t kFewestBirthsToWarn = 5;
constexpr uint64_t kMostStepsLeftToWarn = 1'000'000;

struct Growing {
  double bytes_per_step = 0;
  uint64_t since = 0;
  uint64_t births = 0;
  bool replaced = false;
  bool was_cleared = false;
};

using Source = std::pair<uint32_t, bool>;  // a place, and whether its blocks are main ones

// `births` has the live bytes by the step of their birth.
std::optional<Growing> find_kept(const Case& job, const PlaceLife& life, const std::map<uint64_t, uint64_t>& births) {
  if (births.size() < (job.failed() ? kFewestBirths : kFewestBirthsToWarn)) return std::nullopt;
  const uint64_t oldest = births.begin()->first;
  const uint64_t newest = births.rbegin()->first;
  const uint64_t spacing = (newest - oldest) / (births.size() - 1);
  if (job.step() - newest > 2 * spacing + 1) return std::nullopt;

  // The newest may yet be freed, and lies outside the span that is measured.
  uint64_t kept = 0;
  for (const auto& [step, bytes] : births) kept += step != newest ? bytes : 0;
  // A queue gives its old blocks back. So does a list that is cleared, which is a leak only if it fails before that.
  const bool gives_back = life.released * 4 > kept;
  if (gives_back && (!job.failed() || life.last_release_step > oldest + 1)) return std::nullopt;
  return Growing{static_cast<double>(kept) / static_cast<double>(newest - oldest), oldest, births.size(), false,
                 gives_back};
}

std::optional<Growing> find_replaced(const Case& job, const PlaceLife& life) {
  // A job that ended well with such a block most likely built it on purpose, as generation does its cache.
  if (life.rises < kFewestRises || !job.failed()) return std::nullopt;
  const uint64_t span = life.last_rise_step - life.first_rise_step;
  if (job.step() - life.last_rise_step > 2 * span / life.rises + 2) return std::nullopt;
  return Growing{static_cast<double>(life.carried - life.carried_at_first_rise) / static_cast<double>(span),
                 life.first_rise_step, life.rises, true};
}

std::map<Source, Growing> find_growing(const Case& job) {
  std::map<Source, std::map<uint64_t, uint64_t>> births;
  for (const Survivor& block : job.lifetimes().survivors) {
    auto& of_source = births[{block.place, block.main}];
    if (block.step != 0 && block.step != job.step()) of_source[block.step] += block.bytes;
  }
  std::map<Source, Growing> growing;
  for (const auto& [source, by_step] : births) {
    const PlaceLife life = source.second ? job.lifetimes().places[source.first] : PlaceLife();
    // An optimizer makes its state when a parameter first has a gradient, which may be in any step.
    if (life.role == Role::kOptimizer && (!job.failed() || !job.lifetimes().saw_backward)) continue;
    // With no training, a loop that makes weights is building one model.
    if (life.role == Role::kWeights && !job.lifetimes().saw_backward) continue;
    std::optional<Growing> found = find_kept(job, life, by_step);
    if (!found) found = find_replaced(job, life);
    if (found) growing[source] = *found;
  }
  return growing;
}

bool deserves_warning(const Case& job, const Blame& blame, const Growth& growth) {
  if (!job.steps_are_exact() || is_cache(job.where(blame.largest))) return false;
  const bool soon =
      growth.steps_left ? *growth.steps_left <= kMostStepsLeftToWarn : at_least(blame.bytes, 5, job.demand());
  if (job.lifetimes().saw_backward) return soon && growth.bytes_per_step >= kMiB / 16;
  // Any other loop may be one that loads weights or data, which does little else.
  const auto others = std::ranges::count_if(job.lifetimes().places, [](const PlaceLife& life) { return life.in_loop; });
  return soon && (others > 1 || !job.ended_well()) && at_least(blame.bytes, 1, job.capacity().value_or(0));
}

void advise(const Case& job, const Blame& blame, const Growing& growing, bool whole_graph, bool models,
            Finding& finding) {
  if (finding.pattern == "growing_cache") {
    return job.advise(
        finding, {.any = "Generate fewer tokens or sequences at a time, or bound the cache with a sliding window."});
  }
  if (!blame.largest.main || job.framework().empty()) {
    return job.advise(finding, {.any = "Free what each step allocates, or allocate it once before the loop."});
  }
  if (whole_graph) {
    job.advise(finding,
               {.pytorch = "Something keeps each step's autograd graph, as `total += loss` does. Keep "
                           "loss.item() or output.detach(), or use torch.no_grad() where nothing is trained."});
    if (!finding.fixes.empty()) return;
  }
  if (growing.replaced) {
    return job.advise(finding,
                      {.any = "Do not grow one tensor on the GPU: collect the parts on the host and join them once."});
  }
  if (models) {
    return job.advise(finding, {.any = "Drop each model, and its optimizer, before building the next.",
                                .tensorflow = "Call keras.backend.clear_session() before building the next model."});
  }
  job.advise(finding, {.any = "Stop keeping these tensors, or move them to the host.",
                       .pytorch = "Stop keeping these tensors, or move them to the host with .cpu() or .item().",
                       .tensorflow = "Stop keeping these tensors, or move them to the host with .numpy().",
                       .jax = "Stop keeping these arrays, or move them to the host with jax.device_get.",
                       .cupy = "Stop keeping these arrays, or move them to the host with cupy.asnumpy."});
}

}  // namespace

Result leak(const Case& job) {
  if (!job.still_looping()) return std::nullopt;
  const std::map<Source, Growing> sources = find_growing(job);
  if (sources.empty()) return std::nullopt;
  // Of the current step's blocks, those of a failed job are still in use.
  const auto is_kept = [&](const Survivor& block) {
    const auto source = sources.find({block.place, block.main});
    return source != sources.end() && (source->second.replaced || block.step != job.step() || !job.failed());
  };
  const Blame blame = job.blame(is_kept);
  if (blame.count == 0) return std::nullopt;
  const Growing& growing = sources.at({blame.largest.place, blame.largest.main});

  double per_step = 0;
  uint64_t model_places = 0;
  bool models = false;
  for (const auto& [source, found] : sources) {
    per_step += found.bytes_per_step;
    models |= job.lifetimes().places[source.first].role == Role::kWeights;
    model_places += job.lifetimes().places[source.first].role == Role::kModel;
  }
  const StepLog& steps = job.lifetimes().steps;
  Growth growth{static_cast<uint64_t>(per_step),
                (steps.current().time - steps.finished().front().time) / (job.step() - 1)};
  if (growth.bytes_per_step == 0) return std::nullopt;
  if (const std::optional<uint64_t> capacity = job.capacity(); capacity && !job.failed()) {
    const uint64_t peak = std::max(steps.previous().peak + growth.bytes_per_step, steps.current().peak);
    growth.steps_left = (*capacity - std::min(*capacity, peak)) / growth.bytes_per_step;
  }
  const uint64_t whole = job.pool_size() + (blame.largest.main ? 0 : blame.bytes);
  if (job.failed() ? !at_least(blame.bytes, 2, whole) : !deserves_warning(job, blame, growth)) return std::nullopt;

  const bool cache = is_cache(job.where(blame.largest)) && !job.lifetimes().saw_backward;
  Finding finding{cache ? "growing_cache" : "leak", cache ? "a growing cache" : "a leak", blame.bytes, {}, blame.line};
  const bool alone = at_least(blame.line_bytes, 95, blame.bytes);
  const std::string who =
      alone ? blame.name : fmt::format("{} and {}", blame.name, format_count(blame.lines - 1, "other line"));
  const std::string rate =
      job.steps_are_exact() ? format_bytes(growth.bytes_per_step) + " more every step" : "more and more";
  finding.summary = fmt::format("{} {} {} and now {} {}.", who, alone ? "keeps" : "keep", rate,
                                alone ? "holds" : "hold", job.share(blame.bytes));
  if (growth.steps_left) {
    finding.summary +=
        fmt::format(" At that rate memory runs out within {}.", format_count(*growth.steps_left + 1, "step"));
  }
  if (growing.replaced) {
    finding.evidence.push_back(
        fmt::format("Its block was replaced by a larger one {} times in a row.", growing.births));
  } else if (job.steps_are_exact()) {
    finding.evidence.push_back(
        fmt::format("Blocks from {} of the last {} steps are still live.", growing.births, job.step() - growing.since));
  }
  const bool whole_graph = model_places >= 2 && !growing.replaced;
  if (whole_graph) {
    // The last thing that a step keeps is the nearest to whatever holds on to the rest.
    const auto order = [&](const auto& source) { return job.lifetimes().places[source.first.first].order; };
    const uint32_t last = std::ranges::max_element(sources, {}, order)->first.first;
    const Blame end = job.blame([&](const Survivor& block) { return block.place == last; });
    finding.evidence.push_back(fmt::format("Each step's forward pass is kept as far as {}.", end.name));
  }
  advise(job, blame, growing, whole_graph, models, finding);
  // A collector that always runs at one point of the step cannot be told from a list that the script clears.
  if (growing.was_cleared && !job.framework().empty()) {
    finding.evidence.push_back(
        fmt::format("Earlier ones were freed, most recently in step {}.", job.life(blame.largest).last_release_step));
    job.advise(finding, {.any = "If the script does not drop them itself, a reference cycle holds them: call "
                                "gc.collect() after each step."});
  }
  // Earlier steps fitted, so even a small leak is what made the difference, provided that it covers what was missing.
  const bool decisive = !job.failed() || blame.bytes >= job.shortfall() || at_least(blame.bytes, 20, whole);
  return Suspect{finding, decisive ? Weight::kChange : Weight::kAside, std::nullopt,
                 job.steps_are_exact() ? std::optional(growth) : std::nullopt};
}

}  // namespace whyoom::rules
