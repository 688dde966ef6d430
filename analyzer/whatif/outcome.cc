#include "analyzer/whatif/outcome.h"

#include <fmt/core.h>

#include "analyzer/units.h"

namespace whyoom {

std::string Outcome::summary() const {
  if (stop && !stop->earlier) return "fails at the same request";
  if (stop && stop->outside) {
    return fmt::format("leaves no room for what is outside the pool, after {}", format_duration(stop->time));
  }
  if (stop) return fmt::format("fails after {}, asking for {}", format_duration(stop->time), format_bytes(stop->bytes));
  if (passes_failure) {
    return spare ? fmt::format("gets past this request, with {} to spare", format_bytes(*spare))
                 : "gets past this request";
  }
  return spare ? fmt::format("fits, with {} to spare at the peak", format_bytes(*spare)) : "meets every request";
}

}  // namespace whyoom
