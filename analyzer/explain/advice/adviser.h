// Turns a verdict into changes, and replays those that can be replayed.
#pragma once

#include "analyzer/explain/facts.h"
#include "analyzer/whatif/allocator.h"

namespace whyoom {

// What the parts of the advice share, a framework's own among them.
class Adviser {
 public:
  Adviser(const Facts& job, const Verdict& verdict)
      : job(job), verdict(verdict), pool(find_pool(job.store, job.state, job.request.device)), replayer(pool) {}

  // From the environment or the framework's calls. Empty if it is not set.
  std::string setting(const std::string& name) const;
  // What `pool` held from the card.
  uint64_t held() const;
  // Empty if the pool's recording cannot be replayed.
  std::vector<Outcome> replay(Replayer& replayer, const std::vector<Variant>& variants);

  void suggest(Message change) { best.push_back({std::move(change)}); }
  // The change, with what its replay showed if it had one.
  static Action tried(const Alternative& change, const Outcome* outcome, const Message& reason = {});
  void rule_out(const Message& change, const Outcome& outcome) {
    wont_help.emplace_back("useless.replayed", change, summarise(outcome));
  }

  const Facts& job;
  const Verdict& verdict;
  const RecordedPool pool;
  Replayer replayer;
  std::vector<Action> best;
  std::vector<Action> last_resorts;  // after the changes to the user's code
  std::vector<Message> wont_help;
  Replays replays;
};

// Puts the changes that follow from the cause around the verdict's own.
Replays advise(const Facts& job, Verdict& verdict);

// The pool refused. These go by its cap, how it places blocks, and what its holes lie beside.
void advise_on_cap(Adviser& adviser);
void advise_on_settings(Adviser& adviser);
void advise_on_holes(Adviser& adviser);

// Memory outside the refusing pool: other processes, a starved library, another framework, or overhead.
void advise_on_neighbours(Adviser& adviser);
void advise_on_outside(Adviser& adviser);
void advise_on_pinned(Adviser& adviser);

}  // namespace whyoom
