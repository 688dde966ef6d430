// What filled the memory, how that came about, and what to change. docs/causes.md describes the fields.
#pragma once

#include <array>
#include <map>

#include "analyzer/phases/categories.h"
#include "analyzer/phases/step_log.h"
#include "analyzer/whatif/outcome.h"

namespace whyoom {

enum class Cause {
  kNone,
  kCapacity,
  kFragmentation,
  kOtherProcess,
  kConfiguredLimit,
  kOversizedRequest,
  kOutsideAllocator,
  kPinnedHost,
  kUndetermined,
};

// A change to the job. Its message's key is the kind of change, and the values are its parameters.
struct Action {
  Message message;
  std::map<std::string, std::string> environment = {};  // to set for the next run
  std::optional<uint64_t> limit = {};                   // the least cap that gets past the request
  std::optional<Outcome> replay = {};
};

// How well a pattern explains a failure. A full card always has some bulk on it, so what sets this job apart from
// others, or this step from those that fitted, weighs more.
enum class Weight { kAside, kBulk, kUnusual, kChange, kTrapped };

struct Growth {
  uint64_t bytes_per_step = 0;
  uint64_t step_us = 0;
  std::optional<uint64_t> steps_left = {};  // unknown without the card's capacity, and absent after a failure
};

struct Finding {
  Message summary;
  std::optional<Frame> line = {};
  std::string_view pattern = {};  // empty if it only gives a cause
  Message title = {};
  uint64_t bytes = 0;
  Weight weight = Weight::kAside;
  std::optional<Cause> cause = {};  // the one that it bears on
  bool decisive = false;            // it is reason enough for that cause
  bool out_of_memory = true;        // false: the request failed for another reason
  std::vector<Message> evidence = {};
  std::vector<Action> fixes = {};
  std::optional<Growth> growth = {};
  bool in_verdict = false;
};

struct Verdict {
  Cause cause = Cause::kUndetermined;
  bool out_of_memory = false;
  std::string_view pattern;
  Message title;  // the pattern's
  Message summary;
  std::optional<Frame> line;  // the one that the summary blames
  std::vector<Message> evidence;
  std::vector<Action> fixes;
  std::vector<Message> wont_help;
};

struct Diagnosis {
  int device = 0;
  std::vector<Step> steps;  // empty when no loop was found
  uint64_t step_count = 0;
  std::optional<uint64_t> failed_step;  // absent when it is not known, as when the trace lacks the first steps
  std::optional<Growth> growth;         // of a leak
  std::vector<Finding> findings;        // the best explanation first
  Categories categories;
  std::optional<CategoryBytes> category_bytes;  // absent when the job has no recognisable model
};

struct Replays {
  std::vector<Outcome> trials;  // the unchanged one first
  Message obstacle;             // why a setting was not tried
};

}  // namespace whyoom
