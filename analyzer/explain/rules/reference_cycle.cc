// Blocks that only Python's garbage collector frees. A list that the script clears gives the same sawtooth, but is
// cleared at one point of the step, while the collector runs wherever enough objects happen to have been made.
#include <set>

#include "analyzer/explain/rules/rules.h"

namespace whyoom::rules {

Result reference_cycle(const Case& job) {
  const Blame blame = job.blame([&](const Survivor& block) {
    return block.main && block.step != 0 && block.step != job.step() && job.life(block).released != 0;
  });
  if (job.framework().empty() || !at_least(blame.bytes, 10, job.demand())) return std::nullopt;

  std::set<uint32_t> points;
  uint64_t bursts = 0;
  Burst largest;
  for (const Burst& burst : job.lifetimes().bursts) {
    if (!at_least(burst.bytes, 2, blame.bytes)) continue;
    points.insert(burst.after_place);
    ++bursts;
    if (burst.bytes > largest.bytes) largest = burst;
  }
  if (points.size() < 2 || (points.size() == 2 && bursts > 4)) return std::nullopt;

  Finding finding{"reference_cycle", "a reference cycle", blame.bytes, {}, blame.line};
  finding.summary =
      fmt::format("Tensors from {} outlive their step until Python's garbage collector runs, and now hold {}.",
                  blame.name, job.share(blame.bytes));
  finding.evidence.push_back(fmt::format("They were freed in {} at {} different points of a step, up to {} at once.",
                                         format_count(bursts, "burst"), points.size(), format_bytes(largest.bytes)));
  job.advise(finding,
             {.any = "Break the cycle that holds them, for instance with weakref.",
              .pytorch = "Break the cycle that holds them: torch.utils.viz._cycles.warn_tensor_cycles() shows it."});
  job.advise(finding, {.any = "Until then, call gc.collect() after each step."});
  return Suspect{finding, Weight::kTrapped};
}

}  // namespace whyoom::rules
