// A trace, decoded once: its definitions, the moments worth going back to, and its events for later passes.
#pragma once

#include <set>

#include "analyzer/phases/census.h"
#include "analyzer/store/coverage.h"
#include "analyzer/store/refusals.h"
#include "analyzer/symbols/stacks.h"

namespace whyoom {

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

struct DeviceHistory {
  DeviceUsage usage;
  Totals process_peak;         // see MemoryState
  std::optional<Moment> peak;  // the one to show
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
  uint64_t refusals = 0;    // of which only the count is left
  bool summarised = false;  // the removed part's peaks, failures and timeline were kept
  uint64_t interval_us = 0;
  std::map<int, std::vector<CoarsePoint>> timeline;  // by device, of DeviceUsage::main()
};

// Calls the visitor's methods, those that it has, for one chunk up to `until`. Returns whether the next is wanted.
//   on_chunk(const TraceChunk&, Position start)
//   on_event(const Event&, Position after)
//   on_note(const trace::Note&, Position at)
//   done()
template <class Visitor>
bool walk_chunk(const TraceChunk& chunk, size_t index, Position until, Visitor& visitor) {
  Position at{index, 0};
  if constexpr (requires { visitor.on_chunk(chunk, at); }) visitor.on_chunk(chunk, at);
  auto note = chunk.notes().begin();
  const auto visit_notes = [&, end = chunk.notes().end()](uint64_t position) {
    if constexpr (requires { visitor.on_note(*note, at); }) {
      for (; note != end && note->position() <= position; ++note) visitor.on_note(*note, at);
    }
  };
  const uint64_t most = index == until.chunk ? until.events : UINT64_MAX;
  const bool whole = chunk.events().for_each([&](const Event& event) {
    visit_notes(at.events);
    if constexpr (requires { visitor.done(); }) {
      if (visitor.done()) return false;
    }
    if (at.events == most) return false;
    ++at.events;
    visitor.on_event(event, at);
    return true;
  });
  if (whole) visit_notes(UINT64_MAX);
  return whole;
}

class TraceStore {
 public:
  static constexpr uint64_t kCacheBytes = 256 * kMiB;
  static constexpr Position kEnd{SIZE_MAX, 0};

  // `time` is a moment to find on the way. Decoded chunks past `cache_bytes` are read from the file again.
  explicit TraceStore(std::unique_ptr<TraceFile> file, std::optional<uint64_t> time = {},
                      uint64_t cache_bytes = kCacheBytes);
  // For a trace that is being written: it reads nothing until catch_up().
  explicit TraceStore(const std::filesystem::path& path);
  ~TraceStore();

  // Takes in what the file has gained. The last call takes in the journal too.
  void catch_up(bool last);
  const Replay& latest_state() const;

  template <class Visitor>
  void walk(Visitor& visitor, Position until = kEnd, size_t first_chunk = 0) const {
    TraceChunk spare;
    for (size_t index = first_chunk; index <= until.chunk && index < scanned_; ++index) {
      if (!walk_chunk(chunk(index, spare), index, until, visitor)) return;
    }
  }
  // From the last checkpoint before `position`.
  Replay replay_to(Position position) const;
  // Where the unbroken events begin.
  size_t first_whole_chunk() const { return thinned ? thinned->since.position.chunk : 0; }

  Stacks& stacks() const;
  const DeviceHistory& device(int ordinal) const;
  // What a log says of the device, or null.
  const trace::Statement* statement(int device) const;
  std::map<std::string, std::string> settings_at(uint64_t time) const;
  // What the trace lacks, and how the job ended.
  std::vector<Message> caveats() const;

  std::unique_ptr<TraceFile> file;
  Catalog catalog;
  Census census{catalog};
  Coverage coverage;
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

 private:
  class Scanner;

  void scan();
  void measure_coverage(bool has_end);
  const TraceChunk& chunk(size_t index, TraceChunk& spare) const;

  std::unique_ptr<Scanner> scanner_;
  size_t scanned_ = 0;
  std::vector<std::unique_ptr<TraceChunk>> cache_;  // the first chunks
  uint64_t cache_room_ = 0;
  mutable std::unique_ptr<Stacks> stacks_;
};

}  // namespace whyoom
