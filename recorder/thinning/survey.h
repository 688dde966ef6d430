// One pass over the start of a trace, to find what must outlast its events.
#pragma once

#include <functional>

#include "recorder/session/note_keeper.h"
#include "recorder/thinning/past_refusals.h"
#include "trace_format/chunk_stream.h"

namespace whyoom::recorder {

class Survey {
 public:
  struct Kept {
    std::map<Place, KeptMoment> moments;
    std::map<Place, std::string> notes;  // those whose order among the moments matters
  };

  // Notes that hold for the whole run go straight to `lasting`.
  explicit Survey(NoteKeeper& lasting) : lasting_(lasting) {}

  void scan(const StoredChunk& chunk);
  // About what the checkpoints of all the moments would take.
  uint64_t moment_bytes();

  // Gives up refusals, while it can, until the checkpoints fit in `bytes`.
  Kept choose(uint64_t bytes);
  std::string summary_note() const;
  const LiveTable& table() const { return usage_.table(); }

 private:
  void on_event(const Event& event, Place after);
  void on_note(const NoteView& note, Place place);
  void on_reading(const NoteView& note, Place place);
  void on_kept_moment(const NoteView& note, Place place);
  KeptMoment moment_at(const NoteView& note, Place place) const;
  void for_each_moment(const std::function<void(KeptMoment&)>& visit);

  NoteKeeper& lasting_;
  PastUsage usage_;
  PastRefusals refusals_;
  std::optional<KeptMoment> teardown_;
  Readings latest_;
  std::vector<PlacedNote> policies_;
  std::optional<uint64_t> first_gap_time_;
  uint64_t lost_events_ = 0;
  uint64_t events_ = 0;
  uint64_t refusals_dropped_before_ = 0;
  uint64_t last_time_ = 0;
  uint64_t most_blocks_ = 0;
};

}  // namespace whyoom::recorder
