// Everything that a viewer may show. docs/json.md describes the fields. What the input cannot show is left empty.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <algorithm>
#include "trace_format/live_table.h"

namespace whyoom {

namespace trace {
class Statement;
}

// The module of a native frame that was imported as text.
inline constexpr char kUnknownModule[] = "[native]";

struct Frame {
  std::string function;
  std::string file;
  uint32_t line = 0;
  std::string module;  // empty for Python
  uint64_t offset = 0;
  std::string source;
  bool users = false;  // in the user's own code

  bool is_python() const { return module.empty(); }
  // "train.py:26", or the best that is known.
  std::string location() const;
};

struct Attribution {
  std::vector<Frame> frames;  // the user's own line, then its callers
  std::vector<Frame> stack;   // native and Python, innermost first
  std::string op;
  bool op_is_named = false;  // by the framework, as a node of its graph
  std::string autograd_node;
  std::string library;
  std::string function;     // the compiled function that was running
  std::string module_path;  // of the nn.Module
  std::string annotation;   // the job's own name for this work
  std::string placeholder;  // why there is no stack

  std::string location() const;
  // The same, led by the op where one line runs a whole graph.
  std::string name() const;
};

struct Shape {
  std::string dtype;
  std::vector<int64_t> extents;

  auto operator<=>(const Shape&) const = default;
};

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
  std::string name;
  int64_t bytes = 0;
  std::string framework = {};  // for the rows of a pool
};

struct Neighbour {
  uint32_t pid = 0;
  uint64_t bytes = 0;
};

struct Ledger {
  std::vector<LedgerRow> rows;
  std::vector<std::string> unknown;  // rows whose bytes are in "unexplained"
  std::vector<Neighbour> neighbours;
  std::optional<int64_t> sample_offset_us;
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
  uint64_t idle() const { return held() - std::min(held(), in_use()); }
};

// What is absent is unknown or unlimited.
struct HostLimits {
  std::optional<uint64_t> total;
  std::optional<uint64_t> available;
  std::optional<uint64_t> cgroup_limit;
  std::optional<uint64_t> cgroup_usage;
  std::optional<uint64_t> lock_limit;
};

struct DeviceReport {
  int device = 0;  // kHost for pinned memory, which has no capacity and so no "free" row
  std::string name;
  std::string uuid;
  uint64_t total_bytes = 0;
  bool integrated = false;      // its memory is the host's
  bool idle = false;            // a pool reserved much of it, and never used that
  std::optional<Figures> pool;  // all of `pools` together
  std::vector<PoolReport> pools;
  Figures driver;
  uint64_t managed_bytes = 0;
  uint64_t imported_bytes = 0;
  uint64_t contexts_created = 0;
  std::optional<uint64_t> modules_loaded;
  Ledger ledger;
  std::optional<Fragmentation> fragmentation;
  std::optional<HostLimits> host_limits;
  std::vector<Holder> top_holders;  // where the process uses several GPUs
  // What a log says of it. Figures that the log leaves out are 0 above, and absent here.
  std::shared_ptr<const trace::Statement> stated;
  bool named = true;  // false: the input does not say which GPU it is

  const Figures& main() const { return pool ? *pool : driver; }
  // What the main layer takes from the card.
  uint64_t held() const;
  const PoolReport* find_pool(uint16_t heap) const;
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

// Survived refusals from one line or op.
struct RefusalGroup {
  uint64_t count = 0;
  uint64_t smallest = 0;
  RefusedRequest largest;
};

enum class Cause {
  kNone,
  kCapacity,
  kFragmentation,
  kOtherProcess,
  kConfiguredLimit,
  kOversizedRequest,
  kOutsideAllocator,
  kPinnedHost,
  kUndetermined,
};

struct Verdict {
  Cause cause = Cause::kUndetermined;
  bool out_of_memory = false;  // as opposed to a request that failed for another reason
  std::string pattern;         // what filled the memory, as docs/causes.md names it
  std::string summary;
  std::optional<Frame> line;  // the one that the summary blames
  std::vector<std::string> evidence;
  std::vector<std::string> fixes;
  std::vector<std::string> wont_help;
};

struct ProcessGpu {
  int device = 0;
  std::string uuid;
  uint64_t total_bytes = 0;
  uint64_t peak_requested = 0;
  uint64_t peak_reserved = 0;
};

struct ProcessSummary {
  std::string trace;
  std::string host;
  uint32_t pid = 0;
  uint32_t rank = 0;
  std::vector<std::string> command;
  bool failed = false;
  uint64_t peak_requested = 0;
  std::optional<int> exit_status;
  std::optional<int> signal;
  std::optional<uint64_t> failed_unix_us;
  std::vector<ProcessGpu> gpus;  // its own first
};

struct FrameworkInfo {
  std::string name;
  std::string version;
  std::string backend;
  bool followed = false;
};

enum class MomentKind { kFailure, kRefusal, kPeak, kEnd, kTime };

struct Diagnosis;
struct Remedies;
struct KernelFault;
struct Ranks;

struct Report {
  ProcessSummary process;
  std::vector<ProcessSummary> processes;
  std::shared_ptr<const Ranks> ranks;  // if there are several
  std::vector<FrameworkInfo> frameworks;
  std::map<std::string, std::string> settings;

  Verdict verdict;
  std::shared_ptr<const Diagnosis> diagnosis;
  std::shared_ptr<const Remedies> remedies;
  std::shared_ptr<const KernelFault> fault;
  std::optional<RefusedRequest> failure;
  uint64_t survived_count = 0;
  std::optional<RefusedRequest> largest_survived;
  std::vector<RefusalGroup> survived;  // largest first

  MomentKind moment = MomentKind::kPeak;
  uint64_t moment_time = 0;
  int device = 0;  // whose holders these are
  std::vector<DeviceReport> devices;
  std::optional<DeviceReport> host;
  std::vector<Holder> holders;
  std::vector<Holder> peak_holders;
  std::vector<BlockGroup> shapes;  // the holders' blocks by shape alone, largest first

  uint64_t events = 0;
  uint64_t lost_events = 0;
  bool complete = false;
  bool one_moment = false;  // the input has no history, so times and peaks mean nothing
  std::vector<std::string> notes;

  const DeviceReport* find_device(int ordinal) const;
};

}  // namespace whyoom
