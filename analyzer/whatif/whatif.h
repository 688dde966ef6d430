// What would have happened under other settings, another cap, or on another card.
#pragma once

#include "analyzer/analyze.h"
#include "analyzer/whatif/outcome.h"

namespace whyoom {

struct Question {
  std::optional<std::string> settings;  // as the framework spells them
  std::optional<uint64_t> capacity;
};

struct SmallestCard {
  uint64_t pool = 0;
  std::optional<uint64_t> card;  // with the context and the process's other memory, if those are known
};

struct Forecast {
  std::array<uint64_t, 2> batches{};
  std::optional<uint64_t> largest_batch;  // 0: not even 1 fits. None: memory does not depend on the batch
  std::optional<Outcome> outcome;         // of that batch
  double paired_share = 0;                // of the requested bytes, those whose growth was seen in both runs
};

struct WhatIf {
  std::string trace;
  int device = 0;
  std::string framework;
  Totals recorded_peak;
  bool recorded_failure = false;
  uint64_t requests = 0;
  Message obstacle;  // why nothing is predicted
  std::optional<Outcome> unchanged;
  std::optional<Outcome> answer;  // `unchanged` if nothing was asked
  std::vector<Outcome> alternatives;
  std::optional<SmallestCard> smallest;
  std::optional<Forecast> forecast;
  std::vector<Message> notes;
};

// Both throw InputError for an input that cannot be replayed at all, and for bad settings.
WhatIf ask_what_if(const Investigation& run, const Question& question);
// From two runs of one job at different batch sizes.
WhatIf forecast_batch(std::array<Investigation, 2>& runs, std::array<uint64_t, 2> batches, const Question& question);

}  // namespace whyoom
