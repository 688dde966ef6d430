#pragma once

#include <memory>

#include "analyzer/framework.h"
#include "analyzer/whatif/replayer.h"

namespace whyoom {

class PoolModel;

// A setting that is worth a try.
struct Alternative {
  enum class Kind {
    kExpandable,
    kNotExpandable,
    kMaxSplit,
    kRounding,
    kUndo,
    kGrowth,
    kPreallocation,
    kCollection,
    kNoCap
  };

  Kind kind;
  Variant variant;
  Message instruction;
  std::map<std::string, std::string> environment = {};
  Message condition = {};  // where the input does not show that the framework has the setting
};

struct Cap {
  uint64_t bytes = 0;
  double fraction = 0;  // of the card
};

// How one framework's pool works, and how a job changes that. The defaults are for a pool that nothing is known of.
class Allocator {
 public:
  struct Traits {
    PoolFamily family = PoolFamily::kOther;
    bool leaves_a_share = false;         // of the card unused, unless it is told otherwise
    bool has_optional_requests = false;  // some that were met may be for workspaces that it can do without
    uint64_t cap_unit = 1;
  };

  explicit constexpr Allocator(Traits traits) : traits(traits) {}
  constexpr virtual ~Allocator() = default;

  // Tells the limit that a framework picks unasked from one that the job set. `unused` is the card's free part above
  // it.
  virtual bool is_default_limit(uint64_t /*limit*/, uint64_t /*card*/, uint64_t /*unused*/) const { return false; }

  // For replays. A pool of PoolFamily::kOther has no model.
  virtual std::unique_ptr<PoolModel> make_model() const;
  virtual void read_config(const RecordedPool&, uint64_t /*time*/, PoolConfig&) const {}
  // The variant for `whatif --conf`.
  virtual Variant parse(const RecordedPool&, const std::string& settings) const { return {.settings = settings}; }
  // Throws InputError for what the framework would refuse or ignore.
  virtual void apply(const Variant&, PoolConfig&) const {}
  // None of them is in force at `time`, and the pool's version has them all.
  virtual std::vector<Alternative> alternatives(const RecordedPool&, uint64_t /*time*/) const { return {}; }

  // For advice. Those that return a bool say whether they had any.
  virtual Message cap_place(const Adviser&) const { return "cap.place"; }
  virtual Alternative raise_cap(const Adviser& adviser, Cap present, Cap /*wanted*/) const {
    return {Alternative::Kind::kNoCap, {}, {"fix.cap.remove", cap_place(adviser), present.bytes}};
  }
  virtual void advise_on_default_cap(Adviser&) const {}
  virtual void advise_on_drivers_pool(Adviser&) const {}
  virtual bool release_idle(Adviser&, const RecordedPool& /*holder*/, const Message& /*reason*/) const { return false; }
  virtual bool raise_pinned_cap(Adviser&) const { return false; }
  virtual void advise_on_pinned(Adviser&) const {}

  const Traits traits;
};

const Allocator& allocator_of(std::string_view framework);

// BFC always has a limit, and serves a graph's ops side by side.
inline bool uses_bfc(std::string_view framework) { return allocator_of(framework).traits.family == PoolFamily::kBfc; }

}  // namespace whyoom
