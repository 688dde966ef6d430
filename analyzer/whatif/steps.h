// What the job asked of a pool, apart from what the pool did about it.
#pragma once

#include <functional>

#include "analyzer/whatif/recorded_pool.h"

namespace whyoom {

// In a lane's number.
inline constexpr uint32_t kPrivateLane = 1;  // the caching allocator: of a graph, or a pool that the job made
inline constexpr uint32_t kFarLane = 1;      // BFC: for collectives, served from the other end of a partitioned region

// What the real pool did with a request.
struct Answer {
  uint64_t address = 0;
  uint64_t size = 0;
  uint64_t segment = 0;   // where it first grew
  uint64_t granted = 0;   // the most that it held just after growing; 0 if it did not grow
  uint64_t reserved = 0;  // afterwards
};

struct PoolStep {
  enum class Kind : uint8_t {
    kAllocate,
    kLetGo,  // a stream still uses the block
    kFree,
    kEmptyCache,
    kRetireLane,  // its private pool has no owner any more
    kConfigure,   // `slot` is an index into Batch::configs
    kAdopt,       // Batch::start
    kPeak,
    kSurvived,
    kFailure,
    kOutsideFailure,  // a call that shares the card, but does not use the pool
  };

  Kind kind = Kind::kAllocate;
  bool others_grew = false;  // since the last request, the process took memory outside the pool
  uint32_t slot = 0;         // names a live block; numbers are reused
  uint32_t lane = 0;
  uint32_t site = 0;
  uint64_t bytes = 0;
  uint64_t time = 0;
  uint64_t room = kUnlimited;  // the most that the card could give the pool then
  double bytes_per_sample = 0;
  Answer answer;
};

// The pool as it was found, where the job ran before the recording did.
struct Layout {
  struct Piece {
    uint64_t address = 0;
    uint64_t size = 0;
    uint64_t requested = 0;
    uint32_t lane = 0;
    bool expandable = false;
  };

  std::vector<Piece> segments;  // by address
  std::vector<Piece> blocks;    // oldest first; each one's index is its slot
  uint64_t reserved = 0;
};

struct Batch {
  std::vector<PoolStep> steps;
  std::vector<PoolConfig> configs;
  Layout start;
};

// What else one pass shows.
struct StreamFacts {
  uint64_t requests = 0;
  std::optional<uint64_t> late_start;  // when the recording took over a pool that was in use
  bool room_is_guessed = false;        // see Room::is_guessed
};

// Hands the steps up to the failure, else the end, to `consume`, until it returns false.
StreamFacts stream_steps(const RecordedPool& pool, const std::function<bool(Batch&)>& consume);

}  // namespace whyoom
