#pragma once

#include "analyzer/analyze.h"
#include "analyzer/store/history.h"
#include "importers/open.h"

namespace whyoom {

struct Member {
  ProcessSummary summary;
  importers::TraceOpener open;
};

// The processes of a run. Only one keeps its history, so memory does not grow with their number.
struct Run {
  std::vector<Member> members;  // by rank
  size_t chosen = 0;
  History history;
};

ProcessSummary summarise(const History& history);

// Chooses the process that failed first, else the one with the highest peak.
Run read_run(std::vector<importers::TraceOpener> traces, const ReportOptions& options);

// The usage whose peak stands for a device: managed memory only where there is nothing else.
const Usage& peak_usage(const DeviceUsage& usage);

}  // namespace whyoom
