#pragma once

#include "analyzer/analyze.h"
#include "analyzer/store/processes.h"
#include "analyzer/symbols/stacks.h"

namespace whyoom {

// A report together with the trace behind it, for commands that go on to ask more.
struct Investigation {
  History history;
  std::unique_ptr<Stacks> stacks;
  Moment moment;  // the one on show
  Report report;
  std::vector<Member> members;  // as report.processes
};

// Chooses the process as `analyze` does.
Investigation investigate(const std::vector<std::filesystem::path>& inputs, const ReportOptions& options);
Investigation investigate(History history, const ReportOptions& options);

}  // namespace whyoom
