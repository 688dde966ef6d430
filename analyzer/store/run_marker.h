// A run that leaves no trace leaves a marker in its folder, so that no command takes an older run there for it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace whyoom {

struct RunMarker {
  uint64_t start_unix_us = 0;
  std::string run_id;
};

// A folder that cannot be written gets no marker, as it gets no trace.
void write_run_marker(const std::filesystem::path& folder, const std::string& run_id);
std::optional<RunMarker> read_run_marker(const std::filesystem::path& folder);
// Unless a later run has replaced it.
void remove_run_marker(const std::filesystem::path& folder, const std::string& run_id);

}  // namespace whyoom
