#include <unistd.h>

#include <iostream>

#include "analyzer/analyze.h"
#include "analyzer/units.h"
#include "cli/commands.h"
#include "trace_format/input_error.h"
#include "viewer/json.h"
#include "viewer/names.h"
#include "viewer/text.h"

namespace whyoom::cli {
namespace {

void parse_moment(const std::string& text, ReportOptions& options) {
  for (const MomentKind moment : {MomentKind::kFailure, MomentKind::kPeak, MomentKind::kEnd}) {
    if (text == name_of(moment)) options.moment = moment;
  }
  if (text.empty() || options.moment) return;
  const std::optional<uint64_t> time = parse_duration(text);
  if (!time) throw InputError("--at takes failure, peak, end or a time such as 90s, not \"" + text + "\"");
  options.moment = MomentKind::kTime;
  options.time = *time;
}

}  // namespace

int report(const ReportArguments& arguments) {
  ReportOptions options{.moment = {}, .device = arguments.device, .rank = arguments.rank};
  parse_moment(arguments.at, options);
  const Report result = analyze({arguments.inputs.begin(), arguments.inputs.end()}, options);
  std::cout << (arguments.json ? render_json(result) : render_text(result, {.bars = isatty(STDOUT_FILENO) != 0}));
  if (!std::cout.flush()) throw InputError("the report could not be written to standard output");
  return 0;
}

}  // namespace whyoom::cli
