#include "analyzer/store/history_follower.h"

#include "analyzer/phases/watch.h"
#include "analyzer/store/scanner.h"

namespace whyoom {

struct HistoryFollower::Progress {
  explicit Progress(const std::filesystem::path& trace) : history(empty_history(std::make_unique<TraceFile>(trace))) {}

  History history;
  GrowthWatch growth{*history.catalog};
  Scanner scanner{history, std::nullopt, &growth};
};

HistoryFollower::HistoryFollower(const std::filesystem::path& trace) : progress_(std::make_unique<Progress>(trace)) {}

HistoryFollower::~HistoryFollower() = default;

const History& HistoryFollower::catch_up(bool last) {
  if (history().file->replaced()) {
    progress_ = std::make_unique<Progress>(history().file->path());
    ++restarts_;
  }
  history().file->follow(last);
  progress_->scanner.scan_new_chunks();
  return history();
}

const History& HistoryFollower::history() const { return progress_->history; }
const Replay& HistoryFollower::state() const { return progress_->scanner.state(); }
const GrowthWatch& HistoryFollower::growth() const { return progress_->growth; }

}  // namespace whyoom
