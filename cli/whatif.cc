#include "viewer/text/whatif.h"

#include <unistd.h>

#include <charconv>

#include "cli/output.h"
#include "cli/selection.h"

namespace whyoom::cli {
namespace {

std::array<uint64_t, 2> parse_batches(const std::string& text) {
  std::array<uint32_t, 2> batches{};
  const char* end = text.data() + text.size();
  const char* comma = std::from_chars(text.data(), end, batches[0]).ptr;
  const bool whole = comma != end && *comma == ',' && std::from_chars(comma + 1, end, batches[1]).ptr == end;
  if (!whole || batches[0] == 0 || batches[1] == 0 || batches[0] == batches[1]) {
    throw InputError("--batches takes the two runs' different batch sizes, such as 8,16, not \"" + text + "\"");
  }
  return {batches[0], batches[1]};
}

class WhatIfCommand : public Command {
 public:
  Usage usage() override {
    return {
        "whatif",
        "Replay a job's requests under other settings, another cap or another card",
        {selection_.inputs(),
         {"--conf", &settings_, "SETTINGS",
          "Allocator settings, as PYTORCH_CUDA_ALLOC_CONF or as NAME=value,... (default: try the usual ones)"},
         {"--capacity", &capacity_, "SIZE", "What the pool may take (default: what it could take in the recorded run)"},
         {"--batches", &batches_, "A,B", "The batch sizes of two runs, to forecast the largest that fits"},
         selection_.device(),
         selection_.rank(),
         {"--json", &json_, "", "Print JSON"}},
        {"whyoom whatif whyoom-traces", "whyoom whatif whyoom-traces --conf expandable_segments:True",
         "whyoom whatif snapshot.pickle --capacity 23G", "whyoom whatif batch8 batch16 --batches 8,16"}};
  }

  int run() override {
    const WhatIf result = answer();
    print(json_ ? dump_json(to_json(result)) : render_text(result, style_for(STDOUT_FILENO)));
    return 0;
  }

 private:
  // An empty string is a setting too: the defaults.
  static constexpr char kNotGiven[] = "\n";

  WhatIf answer() const {
    Question question;
    if (settings_ != kNotGiven) question.settings = settings_.empty() ? "default" : settings_;
    if (capacity_ != kNotGiven) question.capacity = size_argument("--capacity", capacity_);
    if (question.capacity == 0 || question.capacity > kMostCapacity)
      throw InputError("--capacity must be above 0, and at most 1 PiB");
    ReportOptions options = selection_.options();
    options.depth = Depth::kCause;
    const std::vector<std::filesystem::path> paths = selection_.paths();
    if (batches_.empty()) return ask_what_if(investigate(paths, options), question);

    const std::array<uint64_t, 2> batches = parse_batches(batches_);
    if (paths.size() != 2) throw InputError("--batches needs two inputs, one for each run");
    std::array runs{investigate({paths[0]}, options), investigate({paths[1]}, options)};
    return forecast_batch(runs, batches, question);
  }

  static constexpr uint64_t kMostCapacity = uint64_t{1} << 50;

  Selection selection_;
  std::string settings_ = kNotGiven;
  std::string capacity_ = kNotGiven;
  std::string batches_;
  bool json_ = false;
};

const Registered<WhatIfCommand> whatif_registration;

}  // namespace
}  // namespace whyoom::cli
