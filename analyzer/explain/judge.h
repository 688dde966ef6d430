// The rules behind judge_failure. Each returns whether it gave the verdict.
#pragma once

#include "analyzer/explain/verdict.h"

namespace whyoom {

class Judge {
 public:
  explicit Judge(const FailureScene& scene);
  Verdict decide() &&;

 private:
  // verdict.cc
  bool other_error();
  bool oversized();
  bool configured_limit();
  bool quota();
  bool card_had_room();
  bool page_cache();
  bool other_process();
  bool library_starved();
  bool other_framework();
  bool outside_pool();
  bool fragmentation();
  bool too_little_known();
  bool capacity();

  // verdict_host.cc
  bool cpu_pool();
  bool pinned_host();
  void show_host_limits();
  bool blame_sharer(std::string& summary) const;

  // verdict_partial.cc: for inputs that show only part of the card
  bool heap_is_stale();
  bool taken_outside_pool();
  bool by_map_alone();
  bool card_unknown();
  bool pool_is_full();

  // judge.cc
  uint64_t row(RowKind kind, std::string_view framework = {}) const;
  uint64_t held_by_pool() const;
  std::optional<uint64_t> free_on_card() const;
  uint64_t free_for_request() const;
  bool has_default_limit() const;
  bool free_is_known() const { return device_.ledger.bytes(RowKind::kFree).has_value(); }
  bool decisive(uint64_t bytes) const;
  uint64_t others_bytes() const;
  uint64_t outside_bytes() const;
  uint64_t mystery_bytes() const;
  const Holder* top_holder() const;
  std::string of_card(uint64_t bytes) const;
  std::string error_text() const;
  std::string asker() const;
  bool conclude(Cause cause, std::string summary);
  void blame(const Attribution& where);
  void show_shortfall();

  const FailureScene& scene_;
  const RefusedRequest& request_;
  const DeviceReport& device_;
  const trace::Statement& stated_;  // empty unless a log is among the inputs
  const uint64_t total_;            // 0: not known
  const uint64_t requested_;
  const uint64_t growth_;
  const uint64_t held_;      // by the pool that refused
  const uint64_t headroom_;  // under its limit
  const bool default_limit_;
  const uint64_t free_;  // that the request could have had
  const uint64_t shortfall_;
  Verdict verdict_;
};

// On a full card the last request is small, so nearly anything covers what is missing. To be the cause, a row must
// also be a real share.
inline constexpr uint64_t kShareOfCardPercent = 20;
inline constexpr uint64_t kShareOfPoolPercent = 10;
inline constexpr uint64_t kUsualContext = uint64_t{1} << 30;
// The driver refuses while it still reports a little free, and a pool may need a few pages more than it asks for.
inline constexpr uint64_t kDriverSlack = uint64_t{64} << 20;

inline uint64_t less(uint64_t bytes, uint64_t part) { return bytes > part ? bytes - part : 0; }

}  // namespace whyoom
