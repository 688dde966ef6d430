#include "importers/open.h"

#include "importers/input.h"
#include "importers/snapshot/snapshot.h"

namespace whyoom::importers {

std::vector<TraceOpener> open_inputs(const std::vector<std::filesystem::path>& files) {
  std::vector<TraceOpener> traces;
  for (const std::filesystem::path& path : files) {
    traces.emplace_back([input = std::make_shared<Input>(path, files.size() > 1)] {
      return input->kind() == Input::Kind::kSnapshot ? import_snapshot(*input->open_bytes()) : input->open_trace();
    });
  }
  return traces;
}

}  // namespace whyoom::importers
