// Gathers one process's messages into failures, and picks the one that ended it.
#pragma once

#include <list>
#include <set>

#include "importers/logs/failure.h"

namespace whyoom::importers::logs {

// What TensorFlow says of a card when it starts. A process that opens a second session says it again.
struct Banner {
  std::string name;
  uint64_t total = 0;
  std::optional<uint64_t> first_free;
  std::optional<uint64_t> last_free;
  uint64_t limit = 0;
};

class Findings {
 public:
  // `chunk_budget` is shared by the processes of a log.
  explicit Findings(size_t& chunk_budget) : chunk_budget_(chunk_budget) {}

  // Where the next message is: in the whole log, and in this process's text.
  void move_to(uint64_t position, uint64_t offset);
  void add_frame(NamedFrame frame, uint64_t offset);
  LoggedFrame* last_frame() { return traceback_.frames.empty() ? nullptr : &traceback_.frames.back(); }
  void begin_traceback(bool defines_op);

  Failure& begin(Evidence evidence);
  // The newest failure of this burst that `fits`.
  template <class Fits>
  Failure* find(const Fits& fits) {
    note_activity();
    const auto found = std::find_if(burst_.rbegin(), burst_.rend(), fits);
    return found != burst_.rend() ? &*found : nullptr;
  }
  std::list<Failure>& burst() { return burst_; }
  // This message is an exception's text, so the traceback just before it belongs to `failure`.
  void raise(Failure& failure);
  void add_chunk(Failure& failure, Chunk chunk);
  void add_harmless(HarmlessRefusal refusal);
  void add_warning(const char* text) { warnings_.insert(text); }
  void name_card(int device, const std::string& name);
  Banner& banner(std::optional<int> device = std::nullopt);

  ProcessLog finish() &&;

  // The failure that figures go to, such as the pool whose dump is being printed.
  Failure* current = nullptr;
  const Failure* awaiting_node = nullptr;  // only compared
  std::string framework;
  bool growth_refused = false;
  bool in_pin_thread = false;
  bool nccl_saw_other_error = false;
  uint64_t program_bytes = 0;

 private:
  void note_activity();
  void end_burst();
  void hand_over_op_stack();
  void apply_banner(Failure& failure) const;

  size_t& chunk_budget_;
  uint64_t position_ = 0;
  uint64_t offset_ = 0;
  uint64_t last_activity_ = 0;

  Traceback traceback_;
  uint64_t traceback_offset_ = 0;
  bool traceback_is_spent_ = false;

  // Failures with little else between them, as one error sets off others.
  std::list<Failure> burst_;
  std::optional<Failure> chosen_;
  uint64_t chosen_end_ = 0;
  uint64_t earlier_failures_ = 0;

  std::vector<HarmlessRefusal> harmless_;
  uint64_t harmless_left_out_ = 0;
  std::set<std::string> warnings_;
  std::map<int, Banner> banners_;
  int banner_device_ = 0;
};

}  // namespace whyoom::importers::logs
