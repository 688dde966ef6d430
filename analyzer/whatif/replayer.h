// Plays a pool's requests again under other conditions.
#pragma once

#include "analyzer/whatif/outcome.h"
#include "analyzer/whatif/steps.h"

namespace whyoom {

// What differs from the recorded run.
struct Variant {
  Message name;
  std::string settings;
  std::string drops;                 // a key that goes back to its default
  bool replaces_settings = false;    // else they are added to those in force
  std::optional<uint64_t> capacity;  // in place of both the card and the cap
  std::optional<uint64_t> limit;     // in place of the cap alone
  bool empties_cache = false;        // just before a call outside the pool fails
  int64_t more_samples = 0;          // in each batch
};

class Replayer {
 public:
  // `annotate` sees the steps of each pass before the models do. `restart` is true for a pass's first batch.
  using Annotate = std::function<void(Batch& batch, bool restart)>;

  explicit Replayer(const RecordedPool& pool, Annotate annotate = {})
      : pool_(pool), annotate_(std::move(annotate)), obstacle_(pool.obstacle) {}

  // One pass for all the variants. The first also replays the recording unchanged, and unless every request comes out
  // as it was recorded, nothing is returned. Throws InputError for settings that cannot be replayed.
  std::vector<Outcome> run(const std::vector<Variant>& variants);

  // Why nothing is predicted; else empty.
  const Message& obstacle() const { return obstacle_; }
  // After a run without an obstacle.
  const Outcome& unchanged() const { return *unchanged_; }
  const StreamFacts& facts() const { return facts_; }

 private:
  const RecordedPool& pool_;
  Annotate annotate_;
  Message obstacle_;
  std::optional<Outcome> unchanged_;
  StreamFacts facts_;
};

struct Boundary {
  uint64_t value;
  Outcome outcome;
};

struct Search {
  uint64_t low;   // is taken to be on the near side
  uint64_t most;  // the last that is tried
  uint64_t precision;
  std::function<Variant(uint64_t)> variant;
  bool wants_failure = false;
};

// The least value at which the replay passes, or fails if that is wanted, to within the precision. The value itself has
// been replayed. Placement is not monotonic, so a smaller one may do as well by luck.
std::optional<Boundary> find_least(Replayer& replayer, const Search& search);

}  // namespace whyoom
