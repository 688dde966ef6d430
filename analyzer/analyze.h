#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "analyzer/report.h"

namespace whyoom {

struct ReportOptions {
  std::optional<MomentKind> moment;  // by default the failure, else the peak
  uint64_t time = 0;                 // for MomentKind::kTime
  std::optional<int> device;
  std::optional<uint32_t> rank;
  bool figures_only = false;  // no diagnosis and no fixes, which cost more passes over the trace
};

// Reports the process that failed first, else the one with the highest peak. Throws InputError.
Report analyze(const std::vector<std::filesystem::path>& inputs, const ReportOptions& options);

}  // namespace whyoom
