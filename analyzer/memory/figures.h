// The parts of a device's state. docs/json.md describes the fields. What the input cannot show is left empty.
#pragma once

#include <map>

#include "analyzer/message.h"
#include "analyzer/units.h"
#include "trace_format/live_table.h"

namespace whyoom {

// A holder's blocks that have one shape and came from one op.
struct BlockGroup {
  uint64_t bytes = 0;
  uint64_t count = 0;
  std::optional<Shape> shape;
  std::string op;
  std::string autograd_node;
  std::string library;  // if they came straight from the driver
  std::string module_path = {};
};

struct Holder {
  uint64_t bytes = 0;
  uint64_t count = 0;
  bool managed = false;
  Attribution where;        // of the call path that holds the most
  uint64_t path_bytes = 0;  // what that path holds
  std::vector<BlockGroup> groups;
};

enum class RowKind {
  kLiveTensors,
  kRounding,
  kWaiting,
  kHoles,
  kUnmapped,  // two rows that cancel: what a pool counts, and takes from no card
  kLibrary,
  kDriverCache,
  kSharedHost,  // this process's pinned memory, on an integrated GPU
  kPageCache,   // on an integrated GPU, what the kernel could drop
  kContext,
  kOtherProcesses,
  kFree,
  kUnexplained,
};

struct LedgerRow {
  RowKind kind;
  Message name;
  int64_t bytes = 0;
  std::string framework = {};  // for the rows of a pool
  std::string library = {};    // for the rows of a library

  // This process holds it, and no pool does.
  bool is_outside_pool() const {
    return kind == RowKind::kLibrary || kind == RowKind::kDriverCache || kind == RowKind::kContext;
  }
};

struct Neighbour {
  uint32_t pid = 0;
  uint64_t bytes = 0;
  bool related = false;  // it was started by the same command as this process
};

struct Ledger {
  std::vector<LedgerRow> rows;
  std::vector<Message> unknown;  // rows whose bytes are in "unexplained"
  std::vector<Neighbour> neighbours;
  std::optional<int64_t> sample_offset_us;
  bool lists_this_pid = false;         // so the neighbours are numbered as the job is
  bool has_unlisted = false;           // much of "unexplained" is in use, but in no process that NVML lists
  std::optional<uint64_t> quota_left;  // at a refusal, where the driver offered this process less than was free

  // Of all frameworks, or of one.
  std::optional<int64_t> bytes(RowKind kind, std::string_view framework = {}) const;
};

struct PinningBlock {
  uint64_t address = 0;
  uint64_t bytes = 0;
  bool waiting = false;
  std::optional<Frame> frame;
};

struct SegmentView {
  uint64_t address = 0;
  uint64_t bytes = 0;
  uint64_t hole_bytes = 0;
  uint64_t largest_hole = 0;
  uint64_t stream = 0;
  std::pair<uint64_t, uint64_t> pool;
  bool expandable = false;
  uint64_t block_count = 0;
  std::vector<PinningBlock> blocks;  // the largest few
};

// A line whose blocks border holes.
struct Pin {
  std::optional<Frame> frame;
  uint64_t bytes = 0;
  uint64_t count = 0;
  uint64_t hole_bytes = 0;
};

struct Fragmentation {
  uint64_t hole_bytes = 0;
  uint64_t hole_count = 0;
  uint64_t largest_hole = 0;
  std::map<uint32_t, uint64_t> largest_hole_by_lane;
  uint64_t segment_count = 0;
  bool expandable = false;
  std::vector<SegmentView> segments;  // those with the most in holes
  std::vector<Pin> pins;

  // Whether the only holes of that size belong to other lanes.
  bool fits_only_elsewhere(uint32_t lane, uint64_t bytes) const {
    const auto own = largest_hole_by_lane.find(lane);
    return largest_hole >= bytes && (own == largest_hole_by_lane.end() || own->second < bytes);
  }
};

struct Figures {
  Totals current;
  Totals peak;
  uint64_t peak_time = 0;
  uint64_t allocations = 0;  // in the whole trace
};

// One allocator of a framework.
struct PoolReport {
  uint16_t heap = 0;
  std::string framework;
  std::string name;
  Totals current;
  uint64_t limit = 0;         // 0: none, or not known
  std::optional<bool> grows;  // false: it takes its whole limit at once
  Totals asleep = {};         // the part of `current` that is unmapped

  uint64_t held() const { return current.reserved - asleep.reserved; }
  uint64_t in_use() const { return current.allocated - asleep.allocated; }
  uint64_t idle() const { return less(held(), in_use()); }
};

// What is absent is unknown or unlimited.
struct HostLimits {
  std::optional<uint64_t> total;
  std::optional<uint64_t> available;
  std::optional<uint64_t> cgroup_limit;
  std::optional<uint64_t> cgroup_usage;
  std::optional<uint64_t> lock_limit;
};

struct RefusedRequest {
  int device = 0;
  std::optional<uint64_t> requested;
  uint64_t growth = 0;
  uint64_t limit = 0;
  uint64_t time = 0;
  uint32_t lane = 0;
  uint16_t heap = 0;
  bool by_pool = false;
  bool harmless = false;  // the allocator said that its caller can do without
  std::string framework;  // whose pool refused
  std::string call;
  uint32_t error = 0;
  std::string error_name;
  std::optional<Shape> shape;
  Attribution where;
  bool pageable = false;  // on the host, but not pinned
};

}  // namespace whyoom
