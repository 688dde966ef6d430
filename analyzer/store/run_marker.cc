#include "analyzer/store/run_marker.h"

#include <unistd.h>

#include <chrono>
#include <fstream>

namespace whyoom {
namespace {

constexpr char kMarkerName[] = ".newest-run";

}  // namespace

void write_run_marker(const std::filesystem::path& folder, const std::string& run_id) {
  using namespace std::chrono;
  unlink((folder / kMarkerName).c_str());  // it may be a link, or another user's
  std::ofstream(folder / kMarkerName) << duration_cast<microseconds>(system_clock::now().time_since_epoch()).count()
                                      << ' ' << run_id << '\n';
}

std::optional<RunMarker> read_run_marker(const std::filesystem::path& folder) {
  RunMarker marker;
  std::error_code error;
  if (!is_regular_file(folder / kMarkerName, error)) return std::nullopt;
  std::ifstream file(folder / kMarkerName);
  return file >> marker.start_unix_us >> marker.run_id ? std::optional(marker) : std::nullopt;
}

void remove_run_marker(const std::filesystem::path& folder, const std::string& run_id) {
  if (read_run_marker(folder).value_or(RunMarker{}).run_id == run_id) unlink((folder / kMarkerName).c_str());
}

}  // namespace whyoom
