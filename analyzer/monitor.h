// The present state of a job that is still writing its trace.
#pragma once

#include "analyzer/report.h"
#include "analyzer/store/trace_store.h"

namespace whyoom {

struct DeviceNow {
  MemoryState figures;
  std::optional<Growth> growth;  // of a leak
};

struct ProcessNow {
  ProcessSummary process;
  bool ended = false;
  uint64_t time = 0;                    // of the last record
  std::vector<DeviceNow> devices;       // the GPUs, then the host if memory is pinned
  std::optional<RefusalAt> unanswered;  // a refusal that the job has not recovered from
  uint64_t survived_count = 0;
  uint64_t lost_events = 0;
};

class Monitor {
 public:
  explicit Monitor(const std::filesystem::path& trace) : store_(std::make_unique<TraceStore>(trace)) {}

  const trace::Process& process() const { return store_->file->process(); }
  // The last look takes in the journal too, and none may follow it.
  ProcessNow look(bool last);
  // As of the latest look.
  std::vector<Holder> holders(int device) const { return find_holders(*store_, store_->latest_state(), device); }

 private:
  struct Measured {
    uint64_t events = 0;
    uint64_t time = 0;
    std::optional<Growth> growth;
  };

  std::optional<Growth> growth(const Subject& subject, bool last);

  std::unique_ptr<TraceStore> store_;
  std::map<int, Measured> measured_;
};

}  // namespace whyoom
