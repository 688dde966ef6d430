#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace whyoom {

std::vector<std::filesystem::path> list_traces(const std::filesystem::path& folder);

// Replaces each folder by the traces of its newest run, and says so in `notes`.
std::vector<std::filesystem::path> expand_inputs(const std::vector<std::filesystem::path>& inputs,
                                                 std::vector<std::string>& notes);

}  // namespace whyoom
