#pragma once

#include "analyzer/analyze.h"
#include "cli/command.h"

namespace whyoom::cli {

// The options that choose what to analyse, which several commands share.
class Selection {
 public:
  Option inputs();
  Option at();
  Option device();
  Option rank();

  std::vector<std::filesystem::path> paths() const { return {inputs_.begin(), inputs_.end()}; }
  ReportOptions options() const;

 private:
  std::vector<std::string> inputs_;
  std::string at_;
  std::optional<int> device_;
  std::optional<uint32_t> rank_;
};

// Throws InputError, naming `option`.
uint64_t size_argument(const std::string& option, const std::string& text);

}  // namespace whyoom::cli
