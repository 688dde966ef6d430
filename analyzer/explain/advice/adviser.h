// What the rules that give advice share. Each kind of failure has a file of its own.
#pragma once

#include "analyzer/explain/advice/remedies.h"
#include "analyzer/explain/scene.h"
#include "analyzer/whatif/alternatives.h"

namespace whyoom {

class Adviser {
 public:
  Adviser(const Scene& scene, const Report& report);

  uint64_t row(RowKind kind, std::string_view framework = {}) const;
  bool knows(RowKind kind) const { return scene.device.ledger.bytes(kind).has_value(); }
  // From the environment or the framework's calls. Empty if it is not set.
  std::string setting(const std::string& name) const;
  // What the refusing pool held from the card.
  uint64_t held() const;

  // Empty if the pool's recording cannot be replayed.
  std::vector<Outcome> replay(Replayer& replayer, const std::vector<Variant>& variants);

  void suggest(std::string text) { best.push_back({std::move(text)}); }
  // "Set A=b (replayed: ...)."
  static Remedy remedy(const Alternative& change, const Outcome* outcome, std::string_view reason = {});
  void rule_out(const std::string& name, const Outcome& outcome);

  const Scene& scene;
  const Report& report;
  const RefusedRequest& request;
  const RecordedPool pool;
  Replayer replayer;

  std::vector<Remedy> best;
  std::vector<Remedy> last_resorts;  // after the changes to the user's code
  std::vector<std::string> wont_help;
  Remedies remedies;
};

// The pool refused. These go by how it places blocks, its cap, and what its holes lie beside.
void advise_on_settings(Adviser& adviser);
void advise_on_cap(Adviser& adviser);
void advise_on_holes(Adviser& adviser);
// Memory outside the refusing pool: a starved library, another framework, or overhead.
void advise_on_outside(Adviser& adviser);
void advise_on_pinned(Adviser& adviser);

// How to make `hoarder` leave memory that it does not use to others. Returns whether there is a way.
bool advise_on_hoarding(Adviser& adviser, const RecordedPool& hoarder);

}  // namespace whyoom
