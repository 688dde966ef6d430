// The fixes of a report, with what it takes to apply them and what their replays showed.
#pragma once

#include <map>
#include <vector>

#include "analyzer/whatif/outcome.h"

namespace whyoom {

struct Remedy {
  std::string text;                                // as in Verdict::fixes
  std::map<std::string, std::string> environment;  // to set for the next run
  std::optional<uint64_t> limit;                   // the least cap that gets past the request
  std::optional<Outcome> replay;
};

struct Remedies {
  std::vector<Remedy> fixes;
  std::vector<Outcome> trials;  // the unchanged replay first
  std::string not_replayed;     // why a setting was not tried, as a clause
};

}  // namespace whyoom
