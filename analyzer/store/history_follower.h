#pragma once

#include "analyzer/store/history.h"

namespace whyoom {

class GrowthWatch;

// Reads a trace that is still being written, each chunk once. It starts again when the job has thinned the trace.
class HistoryFollower {
 public:
  explicit HistoryFollower(const std::filesystem::path& trace);
  ~HistoryFollower();

  // Takes in what the file has gained. The last call takes in the journal too.
  const History& catch_up(bool last = false);

  // These stay the same objects until the next restart.
  const History& history() const;
  const Replay& state() const;
  const GrowthWatch& growth() const;
  uint64_t restarts() const { return restarts_; }

 private:
  struct Progress;

  std::unique_ptr<Progress> progress_;
  uint64_t restarts_ = 0;
};

}  // namespace whyoom
