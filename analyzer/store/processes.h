#pragma once

#include "analyzer/report.h"
#include "analyzer/store/trace_store.h"
#include "importers/open.h"

namespace whyoom {

struct Member {
  ProcessSummary summary;
  importers::TraceOpener open;
};

// The processes of a run. Only one keeps its trace open, so memory does not grow with their number.
struct Run {
  std::vector<Member> members;  // by rank
  size_t chosen = 0;
  std::unique_ptr<TraceStore> store;
  bool numbered = false;  // their launcher gave no ranks, so those are the order in which they started
};

ProcessSummary summarise(const TraceStore& store);

// Chooses, among those of `rank`, the process that failed first, else the one with the highest peak.
Run read_run(std::vector<importers::TraceOpener> traces, std::optional<uint32_t> rank, std::optional<uint64_t> time);

}  // namespace whyoom
