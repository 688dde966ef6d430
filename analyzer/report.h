// Everything that a viewer may show. docs/json.md describes the fields. What the input cannot show is left empty.
#pragma once

#include <algorithm>

#include "analyzer/explain/finding.h"
#include "analyzer/memory/memory_state.h"
#include "analyzer/store/coverage.h"

namespace whyoom {

// Refusals from one line or op that the job went on from.
struct RefusalGroup {
  uint64_t count = 0;
  uint64_t smallest = 0;
  RefusedRequest largest;
  bool recovered = true;  // false: they are failures too
};

struct ProcessGpu {
  int device = 0;
  std::string uuid;
  uint64_t total_bytes = 0;
  uint64_t peak_requested = 0;
  uint64_t peak_reserved = 0;
  Totals process_peak = {};  // see MemoryState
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
  Coverage coverage = {};
};

struct FrameworkInfo {
  std::string name;
  std::string version;
  std::string backend;
  bool followed = false;
};

enum class MomentKind { kFailure, kRefusal, kPeak, kEnd, kTime };

struct KernelFault;
struct Ranks;

struct Report {
  ProcessSummary process;
  std::vector<ProcessSummary> processes;
  std::shared_ptr<const Ranks> ranks;  // if there are several
  std::vector<FrameworkInfo> frameworks;
  std::map<std::string, std::string> settings;
  Verdict verdict;
  std::optional<Diagnosis> diagnosis;
  std::optional<Replays> replays;
  std::shared_ptr<const KernelFault> fault;

  std::optional<RefusedRequest> failure;
  std::optional<bool> caught;  // the process went on after it
  bool recovered = false;      // it is no failure, and is explained only because that was asked for
  uint64_t survived_count = 0;
  uint64_t recovered_count = 0;  // those of them that reached the job, and are no failures
  std::optional<RefusedRequest> largest_survived;
  std::vector<RefusalGroup> survived;  // largest first

  MomentKind moment = MomentKind::kPeak;
  uint64_t moment_time = 0;
  int device = 0;  // whose holders these are
  std::vector<MemoryState> devices;
  std::optional<MemoryState> host;
  std::vector<Holder> holders;
  std::vector<Holder> peak_holders;
  std::vector<BlockGroup> shapes;  // the holders' blocks by shape alone, largest first

  uint64_t events = 0;
  Coverage coverage;
  std::vector<Message> notes;

  const MemoryState* find_device(int ordinal) const {
    if (ordinal == kHost) return host ? &*host : nullptr;
    const auto found = std::ranges::find(devices, ordinal, &MemoryState::device);
    return found != devices.end() ? &*found : nullptr;
  }
};

}  // namespace whyoom
