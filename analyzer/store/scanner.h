#pragma once

#include "analyzer/store/history.h"

namespace whyoom {

class GrowthWatch;

History empty_history(std::unique_ptr<TraceFile> file);

// Fills a History from its file.
class Scanner {
 public:
  // `time` is a moment to find on the way.
  Scanner(History& history, std::optional<uint64_t> time, GrowthWatch* growth = nullptr);

  // May be called again once the file has grown.
  void scan_new_chunks();
  const Replay& state() const { return replay_; }

 private:
  static constexpr uint64_t kNever = ~uint64_t{0};

  void scan(size_t index, const TraceChunk& chunk);
  void sum_up();
  bool has_its_end() const;
  void advance_to(uint64_t time);
  void on_event(const Event& event);
  void on_note(const trace::Note& note);
  void on_kept_moment(const trace::KeptMoment& kept, uint64_t time);
  void on_thinned(const trace::Thinned& thinned, uint64_t time);
  void on_sample(const trace::Sample& sample, uint64_t time);
  void on_exit(const trace::Exit& exit);

  History& history_;
  Catalog& catalog_;
  GrowthWatch* growth_;
  Replay replay_;
  SurvivalJudge judge_;
  RefusalAt last_refusal_;
  uint64_t removed_refusals_ = 0;
  size_t next_chunk_ = 0;
  Position at_;
  uint64_t wanted_time_;
  std::optional<Moment> teardown_;
  bool stopped_ = false;
  bool saw_exit_ = false;
};

}  // namespace whyoom
