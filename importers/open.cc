#include "importers/open.h"

namespace whyoom::importers {

std::vector<TraceOpener> open_inputs(const std::vector<std::filesystem::path>& files) {
  std::vector<TraceOpener> traces;
  for (const std::filesystem::path& path : files) {
    traces.emplace_back([path] { return std::make_unique<TraceFile>(path); });
  }
  return traces;
}

}  // namespace whyoom::importers
