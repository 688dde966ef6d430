#pragma once

#include "importers/logs/findings.h"

namespace whyoom::importers::logs {

// Takes the lines of one process. Frames go to its traceback, and the rest is squeezed and matched with the rules.
class ProcessText {
 public:
  ProcessText(Writer writer, size_t& chunk_budget) : writer_(std::move(writer)), findings_(chunk_budget) {}

  // `position` orders the lines of all processes. `skipped` is how much of the log has gone unread so far.
  void add_line(std::string_view text, bool whole, uint64_t position, uint64_t skipped);
  ProcessLog finish(uint64_t skipped) &&;

 private:
  void add_frame(const FrameInLine& found);
  bool take_source(std::string_view text);
  void take_card_name(std::string_view text);
  void add_text(std::string_view text);
  void match(size_t limit);
  void match_all();
  void catch_up(uint64_t skipped);

  Writer writer_;
  Findings findings_;
  std::string squeezed_;
  size_t matched_ = 0;
  uint64_t dropped_ = 0;                                   // what came before `squeezed_`
  std::deque<std::pair<uint64_t, uint64_t>> line_starts_;  // offset and position
  uint64_t position_ = 0;
  uint64_t skipped_ = 0;
  bool was_whole_ = true;
  std::optional<size_t> frame_indent_;  // if the line before was a frame
  std::string wrapped_frame_;
};

}  // namespace whyoom::importers::logs
