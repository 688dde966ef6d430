#include <fmt/core.h>

#include <algorithm>

#include "analyzer/explain/verdict.h"
#include "analyzer/memory/stated.h"
#include "analyzer/store/caveats.h"
#include "analyzer/units.h"

namespace whyoom {
namespace {

constexpr char kNotShown[] = "The input does not show whether a request failed.";

// Why a failure may have gone unseen, or nothing.
const char* doubt(const History& history) {
  const Catalog& catalog = *history.catalog;
  if (history.ending.died_of_out_of_memory())
    return "The job ended with an OutOfMemoryError, but no refused request was recorded.";
  if (!history.complete && !shows_one_moment(catalog))
    return is_recording(catalog) ? "No request had failed where the trace stops, which is before the job did."
                                 : kNotShown;
  if (shows_one_moment(catalog)) {
    if (std::ranges::count(history.ending.exception_types, "MemoryError") != 0)
      return "The machine's ordinary RAM ran out, which is not GPU memory.";
    if (history.refusals.survived_count == 0 && history.warnings.empty()) return kNotShown;
  }
  if (has_hidden_pool(catalog) && !history.ending.went_well())
    return "No driver call failed for good, but a refusal inside the framework's pool would not show.";
  return nullptr;
}

}  // namespace

Verdict judge_no_failure(const History& history) {
  Verdict verdict;
  if (const char* reason = doubt(history)) {
    verdict.summary = reason;
    return verdict;
  }
  const uint64_t survived = history.refusals.survived_count;
  verdict.cause = Cause::kNone;
  verdict.summary = survived == 0 && shows_one_moment(*history.catalog) ? "It shows only warnings."
                    : survived == 0 ? "No request for memory was refused."
                                    : fmt::format("The job survived {}.", format_count(survived, "refused request"));
  return verdict;
}

}  // namespace whyoom
