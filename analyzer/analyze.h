#pragma once

#include "analyzer/explain/explain.h"
#include "analyzer/store/processes.h"

namespace whyoom {

struct ReportOptions {
  std::optional<MomentKind> moment;  // by default the failure, else the peak
  uint64_t time = 0;                 // for MomentKind::kTime
  std::optional<int> device;
  std::optional<uint32_t> rank;
  Depth depth = Depth::kFixes;
};

// A report together with the trace behind it, for commands that go on to ask more.
struct Investigation {
  std::unique_ptr<TraceStore> store;
  std::vector<Member> members;  // as report.processes
  Moment moment = {};           // the one on show
  Report report = {};
};

// Of the process that failed first, else the one with the highest peak. Throws InputError.
Investigation investigate(const std::vector<std::filesystem::path>& inputs, const ReportOptions& options);
// Of one process alone.
Investigation investigate_member(const Member& member, const ReportOptions& options);

inline Report analyze(const std::vector<std::filesystem::path>& inputs, const ReportOptions& options) {
  return investigate(inputs, options).report;
}

}  // namespace whyoom
