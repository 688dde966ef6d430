// What the rules work from.
#pragma once

#include <functional>

#include "analyzer/phases/phases.h"
#include "analyzer/report.h"

namespace whyoom {

// Some live blocks, and the user's line that has the most of them.
struct Blame {
  uint64_t bytes = 0;
  uint64_t count = 0;
  uint64_t lines = 0;
  uint64_t line_bytes = 0;
  uint64_t line_count = 0;
  AgedBlock largest;  // of that line
  Attribution where;
};

class Facts : public Subject {
 public:
  using Filter = std::function<bool(const AgedBlock&)>;

  Facts(const Subject& subject, const Report& report);

  bool failed() const { return report.failure.has_value(); }
  uint64_t row(RowKind kind, std::string_view framework = {}) const { return memory.row(kind, framework); }
  Share share(uint64_t bytes) const { return memory.share(bytes); }
  // On a full card the last request is small, so nearly anything covers what is missing. To be the cause, a row must
  // also be a real share.
  bool is_decisive(uint64_t bytes) const;
  uint64_t others_bytes() const;
  uint64_t unexplained_bytes() const;
  // Null if the input does not show one.
  const Holder* top_holder() const;
  // The request against what was free, if both are known.
  std::vector<Message> shortfall_evidence() const;

  // The first call takes a pass over the events, and so does any method below.
  const Phases& phases() const;
  // The demand, or what is reserved for it if that is more.
  uint64_t pool_size() const { return std::max(phases().demand, memory.main().current.reserved); }
  // What the main blocks may take, as far as that is known.
  std::optional<uint64_t> capacity() const;
  Blame blame(const Filter& filter) const { return blame(phases().blocks, filter, false); }
  Blame blame_with_request(const Filter& filter) const { return blame(phases().blocks, filter, true); }
  Blame blame(const std::vector<AgedBlock>& blocks, const Filter& filter, bool with_request) const;
  bool shows(const AgedBlock& block, uint32_t marks) const { return (store.stacks().marks(block.site) & marks) != 0; }
  // Whether any allocation of the job showed one of them.
  bool uses(uint32_t marks) const { return (store.stacks().job_code().marks & marks) != 0; }
  Message tensor(uint64_t bytes, uint32_t id) const { return {"tensor.sized", store.catalog.shape(id), bytes}; }

  // Returns whether one of the job's packages has a wording for it. The outermost that has one is taken.
  bool spell(Message& message) const;
  // For a change that only some frameworks can make. Returns whether this one can.
  bool add_if_spelled(Finding& finding, Message change) const;

  const Report& report;
  const RefusedRequest request;    // empty if nothing failed
  const trace::Statement& stated;  // empty unless a log is among the inputs
  const Shortage need;
  const std::string framework;  // whose pool holds the job's tensors
  std::optional<Cause> cause;   // once a rule has decided it

 private:
  mutable std::optional<Phases> phases_;
};

}  // namespace whyoom
