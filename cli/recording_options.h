// The options that run and attach share.
#pragma once

#include <filesystem>

#include "cli/command.h"
#include "trace_format/size.h"

namespace whyoom::cli {

class RecordingOptions {
 public:
  Option output() {
    return {"-o,--output", &folder_, "DIR",          "Folder for the traces (default: whyoom-traces)",
            false,         {},       "WHYOOM_OUTPUT"};
  }
  Option max_size() {
    return {"--max-size",
            &max_size_,
            "SIZE",
            "Most disk for each process; the oldest events go first (default: 1G)",
            false,
            {},
            "WHYOOM_MAX_SIZE"};
  }

  std::filesystem::path folder() const { return folder_.empty() ? "whyoom-traces" : folder_; }
  // Throws InputError.
  uint64_t max_bytes() const { return max_size_.empty() ? kDefaultMaxSize : parse_max_size(max_size_); }

 private:
  std::string folder_;
  std::string max_size_;
};

}  // namespace whyoom::cli
