// A snapshot of any PyTorch version, in one shape. Keys that are missing or unknown are passed over.
#pragma once

#include <map>
#include <optional>

#include "importers/byte_stream.h"
#include "importers/snapshot/pickle_values.h"
#include "trace_format/event.h"

namespace whyoom::importers::snapshot {

using pickle::Value;

// Who asked, and on which stream. Few are distinct.
struct Origin {
  Value frames;
  Value forward_frames;
  Value compile_context;
  Value user_metadata;
  Value stream;
  Value pool;
};

struct Entry {
  uint64_t address = 0;  // of a refusal: the bytes that were free on the device
  uint64_t size = 0;     // of a block: as requested
  uint64_t unix_us = 0;
  uint32_t origin = 0;
  EventKind kind = EventKind::NO_EVENT;
  bool refusal = false;
};

struct ListedBlock {
  uint64_t address = 0;
  uint64_t requested = 0;
  uint64_t size = 0;
  uint32_t origin = 0;
  bool waiting = false;
};

struct ListedSegment {
  uint64_t address = 0;
  uint64_t size = 0;
  uint32_t origin = 0;
  bool expandable = false;
};

// One device's allocator, or the pinned host's: its history, and its state when the snapshot was taken.
struct Pool {
  std::span<const Value> history;  // indices into Contents::entries
  std::vector<ListedSegment> segments;
  std::vector<ListedBlock> blocks;  // the live ones
};

struct Contents {
  pickle::Store store;
  std::deque<Entry> entries;
  std::vector<Origin> origins;
  std::map<int, Pool> pools;  // by device
  Value settings;
  Value annotations;

  const Entry& entry(Value record) const { return entries[record.index()]; }
};

// Throws an InputError that does not name the file.
void read_contents(ByteStream& input, Contents& contents);

}  // namespace whyoom::importers::snapshot
