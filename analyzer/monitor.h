// The present state of a job that is still writing its trace.
#pragma once

#include "analyzer/explain/diagnosis.h"
#include "analyzer/store/history_follower.h"
#include "analyzer/symbols/stacks.h"

namespace whyoom {

struct DeviceNow {
  DeviceReport figures;
  std::optional<Growth> growth;  // absent unless the steps' floor rises steadily
};

struct ProcessNow {
  ProcessSummary process;
  bool ended = false;
  uint64_t time = 0;                    // of the last record
  std::vector<DeviceNow> devices;       // the GPUs, then the host if memory is pinned
  std::optional<RefusalAt> unanswered;  // a refusal that no work has followed
  uint64_t survived_count = 0;
  uint64_t lost_events = 0;
};

class Monitor {
 public:
  explicit Monitor(const std::filesystem::path& trace) : follower_(trace) {}

  const trace::Process& process() const { return follower_.history().file->process(); }
  // The last look takes in the journal too, and none may follow it.
  ProcessNow look(bool last);
  // As of the latest look.
  std::vector<Holder> holders(int device);

 private:
  HistoryFollower follower_;
  std::unique_ptr<Stacks> stacks_;
  uint64_t stacks_made_at_ = 0;  // the follower's count of restarts
};

}  // namespace whyoom
