// The facts that the rules work from.
#pragma once

#include <functional>

#include "analyzer/phases/lifetimes.h"

namespace whyoom {

// Some live blocks, and the user's line that has the most of them.
struct Blame {
  uint64_t bytes = 0;
  uint64_t count = 0;
  uint64_t lines = 0;
  uint64_t line_bytes = 0;
  uint64_t line_count = 0;
  Survivor largest;  // of that line
  std::string name;
  std::optional<Frame> line;
};

// The part of a pool that serves one stream or private pool.
struct IdleLane {
  uint64_t bytes = 0;
  bool is_private = false;
};

// One piece of advice, for each framework that spells it differently. Empty text falls back to `any`.
struct Advice {
  std::string_view any = {};
  std::string_view pytorch = {};
  std::string_view tensorflow = {};
  std::string_view jax = {};
  std::string_view cupy = {};
};

class Case {
 public:
  using Filter = std::function<bool(const Survivor&)>;

  Case(const Scene& scene, const Census& census, const Report& report, Lifetimes lifetimes,
       const Categories& categories, std::optional<Survivor> request, const Loop* loop);

  const Report& report() const { return report_; }
  const DeviceReport& device() const;
  const std::vector<Holder>& holders() const;
  const Lifetimes& lifetimes() const { return lifetimes_; }
  Cause cause() const { return report_.verdict.cause; }
  bool failed() const { return report_.failure.has_value(); }
  bool ended_well() const;

  // The refused request as if it were a block. It is of 0 bytes if there is none, or if a library made it beside a
  // pool.
  const Survivor& request() const { return request_; }
  // The main blocks and the request together.
  uint64_t demand() const { return demand_; }
  // The same, or what is reserved for them if that is more.
  uint64_t pool_size() const { return std::max(demand_, device().main().current.reserved); }
  // What the main blocks may take, as far as that is known.
  std::optional<uint64_t> capacity() const;
  // The least that was missing for the request.
  uint64_t shortfall() const;
  uint64_t row(RowKind kind) const;
  // Free bytes in the pool that the request's stream or pool may not use.
  std::vector<IdleLane> idle_lanes() const;

  // Whether a device has had more than weights put on it.
  bool has_computed(int device) const;

  uint64_t step() const { return lifetimes_.steps.current().number; }
  bool steps_are_exact() const { return exact_; }
  // Whether the loop was still running where the pass ended.
  bool still_looping() const { return still_looping_; }
  const PlaceLife& life(const Survivor& block) const { return lifetimes_.places[block.place]; }
  Category category(const Survivor& block) const { return categories_.of(block.site, block.bytes); }

  Blame blame(const Filter& filter) const;
  Blame blame_with_request(const Filter& filter) const;
  Blame blame_waiting() const;
  Attribution where(const Survivor& block) const;
  std::optional<Shape> shape(uint32_t tensor) const;
  // "float32 [8, 512] (16 KiB)", or the size alone.
  std::string describe(uint64_t bytes, uint32_t tensor) const;
  // "73.2 GiB (92% of the card)"
  std::string share(uint64_t bytes) const;

  std::string_view framework() const { return framework_; }
  // Adds the advice unless there is none for this framework.
  void advise(Finding& finding, const Advice& advice) const;
  // Whether some allocation passed through a file with this in its path.
  bool uses(std::string_view path_part) const;

 private:
  Blame blame(const std::vector<Survivor>& blocks, const Filter& filter, bool with_request) const;

  const Scene& scene_;
  const Census& census_;
  const Report& report_;
  Lifetimes lifetimes_;
  const Categories& categories_;
  std::vector<Survivor> waiting_;
  Survivor request_;
  uint64_t demand_ = 0;
  bool exact_ = false;
  bool still_looping_ = false;
  std::string framework_;
};

// Whether the functions or source lines of the user's frames contain one of these words, in any case. A word that
// ends in * stands for all that begin so.
bool mentions(const Attribution& where, std::initializer_list<std::string_view> words, size_t frames = SIZE_MAX);
bool is_evaluation(const Attribution& where);
bool is_cache(const Attribution& where);

}  // namespace whyoom
