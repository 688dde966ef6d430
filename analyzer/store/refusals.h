// Tells failures from the refusals that a job recovered from. docs/causes.md gives the rules.
#pragma once

#include <functional>
#include <unordered_set>

#include "analyzer/phases/census.h"
#include "analyzer/store/replay.h"

namespace whyoom {

struct RefusalAt {
  trace::Refusal refusal;
  Moment moment;
  int device = 0;
  bool by_pool = false;
};

// Whether the call failed for want of memory, as far as its error shows.
bool is_shortage(int device, std::string_view call, uint32_t error);

struct Ending {
  std::optional<int> status;
  std::optional<int> signal;
  std::optional<bool> launcher_succeeded;
  bool detached = false;
  std::vector<std::string> exception_types;

  bool went_well() const { return status || signal ? status == 0 : detached || launcher_succeeded.value_or(false); }
  bool raised_out_of_memory() const;
};

// Refusals from one site.
struct Tally {
  uint64_t count = 0;
  uint64_t smallest = 0;
  RefusalAt largest;

  void operator+=(const Tally& other);
};

struct Refusals {
  std::optional<RefusalAt> failure;  // the last one
  bool went_on = false;              // the job used memory again after it, or ended well
  uint64_t survived_count = 0;       // all others
  uint64_t recovered_count = 0;      // those of them that reached the job, and are no failures
  std::optional<RefusalAt> largest_survived;
  std::map<std::pair<uint32_t, bool>, Tally> survived;  // by site, and whether they are no failures
};

// An episode is a refusal that reached the job, with the attempts that led straight up to it. What the refused thread
// allocates next shows whether the job recovered: other threads and GPUs go on for a while whatever happens.
class Episodes {
 public:
  explicit Episodes(Census& census) : census_(census), catalog_(census.places().catalog()) {}

  // `live` is what the device's blocks had asked for.
  void on_refusal(const RefusalAt& refusal, uint64_t live);
  // A framework began a run of a graph.
  void on_run();
  bool undecided() const { return !open_.empty(); }
  // Before the census counts it. With `thinned`, the events after the first few are gone.
  void on_allocation(const Event& event, bool thinned = false);
  Refusals finish(const Ending& ending, const std::function<uint32_t(uint32_t site)>& marks_at) &&;

 private:
  struct Episode {
    RefusalAt refusal;
    uint64_t repeats = 0;                // of a burst, which share its fate
    std::map<uint32_t, Tally> attempts;  // by site
    bool in_parallel = false;            // the pool serves a graph's ops side by side, for one caller
    bool run_ended = false;
    bool is_large = false;       // beside what was live
    uint32_t place = 0;          // of the refusal
    uint32_t places_before = 0;  // higher ones are new since then
    Smallest smallest_before = {};
    uint64_t later_blocks = 0;
    uint64_t other_blocks = 0;  // those that may be a fallback
    uint64_t other_bytes = 0;
    bool handled = false;                  // the next block came from a function that was on the stack
    bool reached = false;                  // the refused line has allocated again
    std::unordered_set<uint32_t> lead_in;  // the places outside a model that came before that
  };
  enum class Progress { kUnknown, kRecovered, kMovedOn };
  using Asker = std::pair<uint32_t, int>;  // thread and device

  bool in_graph(uint32_t site) const { return catalog_.sites[site].origin() != 0; }
  bool is_burst(const Episode& earlier, const RefusalAt& refusal) const;
  Progress follow(Episode& episode, const Event& event);
  bool fell_back(Episode& episode, const Event& event, uint32_t place);
  bool is_probe(const Episode& episode) const;
  void count(const Episode& episode, bool recovered, bool with_its_own = true);
  void count(const Tally& tally, bool recovered);

  Census& census_;
  const Catalog& catalog_;
  std::map<Asker, Episode> open_;
  std::vector<Episode> failed_;
  std::optional<Episode> last_recovered_;  // held back: an uncaught exception may yet show that it failed
  Refusals result_;
};

}  // namespace whyoom
