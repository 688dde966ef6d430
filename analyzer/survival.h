// Tells the refusal that ended a job from those that it survived.
#pragma once

#include <map>
#include <optional>

#include "analyzer/replay.h"

namespace whyoom {

struct RefusalAt {
  trace::Refusal refusal;
  Moment moment;
  int device = 0;
  bool by_pool = false;
};

struct Ending {
  std::optional<int> status;
  std::optional<int> signal;
  std::optional<bool> launcher_succeeded;
  std::vector<std::string> exception_types;

  bool went_well() const { return status || signal ? status == 0 : launcher_succeeded.value_or(false); }
  bool died_of_out_of_memory() const { return !went_well() && raised_out_of_memory(); }
  bool raised_out_of_memory() const;
};

struct Refusals {
  std::optional<RefusalAt> fatal;
  uint64_t survived_count = 0;
  std::optional<RefusalAt> largest_survived;
};

// Other threads and GPUs keep allocating for a while after a fatal refusal, so only the refused thread's own later
// work on that device counts.
class SurvivalJudge {
 public:
  void on_refusal(RefusalAt refusal);
  bool undecided() const { return !open_.empty(); }
  void on_allocation(const Event& event, const trace::Heap& heap);
  Refusals finish(const Ending& ending) &&;

 private:
  struct Open {
    RefusalAt first;
    uint64_t count = 1;
    uint64_t later_blocks = 0;
    uint64_t later_bytes = 0;
  };

  void note_survived(const Open& open);
  void keep_if_largest(const RefusalAt& refusal);

  std::map<std::pair<uint32_t, int>, Open> open_;  // by thread and device
  std::optional<RefusalAt> last_survived_;         // held back: the job's exception may yet show it fatal
  Refusals result_;
};

}  // namespace whyoom
