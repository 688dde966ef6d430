#include "cli/selection.h"

#include "trace_format/input_error.h"
#include "trace_format/size.h"
#include "viewer/wording/wording.h"

namespace whyoom::cli {

Option Selection::inputs() {
  return {"input", &inputs_, "PATH", "Traces, a folder of them, logs, snapshots, cores, or - for standard input", true};
}

Option Selection::at() {
  return {"--at", &at_, "MOMENT", "failure, peak, end, or a time such as 90s (default: failure, else peak)"};
}

Option Selection::device() {
  return {"--device", &device_, "N", "The GPU (default: the one that failed, else the fullest)"};
}

Option Selection::rank() {
  return {"--rank", &rank_, "N", "The process (default: the first to fail, else the fullest)"};
}

ReportOptions Selection::options() const {
  ReportOptions options{.moment = {}, .device = device_, .rank = rank_};
  for (const MomentKind moment : {MomentKind::kFailure, MomentKind::kPeak, MomentKind::kEnd}) {
    if (at_ == name_of(moment)) options.moment = moment;
  }
  if (at_.empty() || options.moment) return options;
  const std::optional<uint64_t> time = parse_duration(at_);
  if (!time) throw InputError("--at takes failure, peak, end or a time such as 90s, not \"" + at_ + "\"");
  options.moment = MomentKind::kTime;
  options.time = *time;
  return options;
}

uint64_t size_argument(const std::string& option, const std::string& text) {
  const std::optional<uint64_t> bytes = parse_size(text);
  if (!bytes) throw InputError(option + " takes a size such as 512M or 1.5GiB, not \"" + text + "\"");
  return *bytes;
}

}  // namespace whyoom::cli
