#pragma once

#include <filesystem>
#include <string>
#include <vector>
#include "analyzer/message.h"

namespace whyoom {

// The folder has traces, but they are from before its newest run.
struct NothingRecorded : AnalysisError {
  using AnalysisError::AnalysisError;
};

std::vector<std::filesystem::path> list_traces(const std::filesystem::path& folder);

// Replaces each folder by the traces of its newest run, and says so in `notes`.
std::vector<std::filesystem::path> expand_inputs(const std::vector<std::filesystem::path>& inputs,
                                                 std::vector<Message>& notes);

}  // namespace whyoom
