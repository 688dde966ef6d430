// A history may start late or wrap, while `segments` shows only the end. This works out what was there at the start.
#pragma once

#include "importers/snapshot/contents.h"
#include "trace_format/live_table.h"

namespace whyoom::importers::snapshot {

struct OpeningState {
  std::vector<ListedSegment> segments;
  // One that the history frees has size 0: only its request is known, and not its origin.
  std::vector<ListedBlock> blocks;
  // The history has no `free_completed`, so `free_requested` stands for it.
  bool requests_free = false;
  // By address, the place in the history of each allocation that is never freed, and its listed size.
  WordMap<std::pair<size_t, uint64_t>> survivors;
  // In older versions only listed segments name their private pool. By place in the history, where it is one of those.
  WordMap<uint32_t> segment_origins;
};

// Nothing, if the history leaves out allocations or frees and so cannot be replayed.
std::optional<OpeningState> find_opening_state(const Contents& contents, const Pool& pool);

}  // namespace whyoom::importers::snapshot
