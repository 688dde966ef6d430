// One pass over a trace: its definitions, and the moments worth going back to.
#pragma once

#include <memory>
#include <set>

#include "analyzer/store/survival.h"

namespace whyoom {

class Census;

struct DeviceSample {
  uint64_t time = 0;
  uint64_t free_bytes = 0;
  uint64_t tracked = 0;  // what the recorded calls held when it was taken
  bool settled = false;
  bool has_context = false;
  bool has_processes = false;
  std::vector<Neighbour> processes;
  uint64_t managed = 0;                     // this process's managed blocks then
  std::optional<uint64_t> quota_left = {};  // where the driver offered this process less than was free
};

// Two figures of one card may differ by this much for no reason that matters.
inline constexpr uint64_t kDriverOverhead = 64 << 20;

struct DeviceHistory {
  DeviceUsage usage;
  std::vector<DeviceSample> samples;
  uint64_t contexts_created = 0;
  uint64_t modules_loaded = 0;
};

struct TimedSetting {
  uint64_t time;
  trace::Setting setting;
};

struct NoteAt {
  Moment moment;
  trace::Note note;
};

struct CoarsePoint {
  uint64_t time = 0;  // where its interval starts
  uint64_t least_requested = 0;
  uint64_t most_requested = 0;
  uint64_t most_reserved = 0;
};

// The oldest events are gone. The chunks before `since` hold only notes, and checkpoints of single moments.
struct Thinning {
  Moment since;  // unbroken events start here, from a checkpoint
  uint64_t events = 0;
  bool summarised = false;  // the removed part's peaks, failures and timeline were kept
  uint64_t interval_us = 0;
  std::map<int, std::vector<CoarsePoint>> timeline;  // by device, of DeviceUsage::main()
};

struct History {
  std::unique_ptr<TraceFile> file;
  std::unique_ptr<Catalog> catalog;
  std::shared_ptr<Census> census;  // of the events in the file
  std::vector<size_t> checkpoints;
  std::map<int, DeviceHistory> devices;  // the host too
  std::vector<TimedSetting> settings;
  std::set<std::string> warnings;
  std::map<uint32_t, trace::Audit> audits;  // the first disagreement of each heap
  std::vector<NoteAt> notes;                // those that have no other place here, in order
  Ending ending;
  Refusals refusals;
  Moment end;  // before teardown
  std::optional<Moment> at_time;
  uint64_t last_time = 0;
  std::optional<Thinning> thinned;
  uint64_t events = 0;  // in the file
  uint64_t lost_events = 0;
  // No event of the process is missing from the end.
  bool complete = false;

  Replay replay_to(Position position) const { return whyoom::replay_to(*file, *catalog, checkpoints, position); }
};

// `time` is a moment to find on the way.
History read_history(std::unique_ptr<TraceFile> file, std::optional<uint64_t> time = std::nullopt);

}  // namespace whyoom
