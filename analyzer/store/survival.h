// Tells the refusal that ended a job from those that it survived.
#pragma once

#include <map>
#include <optional>

#include "analyzer/store/replay.h"

namespace whyoom {

struct RefusalAt {
  trace::Refusal refusal;
  Moment moment;
  int device = 0;
  bool by_pool = false;
  bool by_bfc = false;
};

struct SurvivedAtSite {
  uint64_t count = 0;
  uint64_t smallest = 0;
  RefusalAt largest;
};

struct Ending {
  std::optional<int> status;
  std::optional<int> signal;
  std::optional<bool> launcher_succeeded;
  bool detached = false;
  std::vector<std::string> exception_types;

  bool went_well() const { return status || signal ? status == 0 : detached || launcher_succeeded.value_or(false); }
  bool died_of_out_of_memory() const { return !went_well() && raised_out_of_memory(); }
  bool raised_out_of_memory() const;
};

struct Refusals {
  std::optional<RefusalAt> fatal;
  uint64_t survived_count = 0;
  std::optional<RefusalAt> largest_survived;
  std::map<uint32_t, SurvivedAtSite> survived;  // by site
};

// Other threads and GPUs keep allocating for a while after a fatal refusal, so only the refused thread's own later
// work on that device counts. BFC's ops run side by side for one caller, so there a later step counts instead.
class SurvivalJudge {
 public:
  explicit SurvivalJudge(const Catalog& catalog) : catalog_(catalog) {}

  void on_refusal(RefusalAt refusal);
  void on_step();
  bool undecided() const { return !open_.empty(); }
  void on_allocation(const Event& event, const trace::Heap& heap);
  Refusals finish(const Ending& ending) &&;

 private:
  struct Open {
    RefusalAt first;
    uint64_t count = 1;
    uint64_t later_blocks = 0;
    uint64_t later_bytes = 0;
    bool step_ended = false;
  };

  bool in_graph(uint32_t site) const { return catalog_.sites[site].origin() != 0; }
  void note_survived(const Open& open);
  void count_survived(const RefusalAt& refusal, uint64_t count);

  const Catalog& catalog_;
  std::map<std::pair<uint32_t, int>, Open> open_;  // by thread and device
  std::optional<Open> last_survived_;              // held back: the job's exception may yet show it fatal
  Refusals result_;
};

}  // namespace whyoom
