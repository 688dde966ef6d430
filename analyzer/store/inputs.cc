#include "analyzer/store/inputs.h"

#include <algorithm>
#include <chrono>
#include <ranges>
#include <set>

#include <span>
#include "analyzer/parallel.h"
#include "analyzer/store/launches.h"
#include "analyzer/store/run_marker.h"
#include "analyzer/units.h"
#include "trace_format/chunk_writer.h"
#include "trace_format/reader.h"

namespace whyoom {
namespace {

namespace fs = std::filesystem;

uint64_t modified_unix_us(const fs::path& path) {
  using namespace std::chrono;
  return duration_cast<microseconds>(file_clock::to_sys(fs::last_write_time(path)).time_since_epoch()).count();
}

// File times do not survive a copy, so the trace's own last time is used.
uint64_t last_unix_us(const TraceFile& file) {
  TraceChunk chunk;
  uint64_t last = 0;
  for (size_t index = file.chunk_count(); index > 0 && last == 0; --index) {
    file.read_chunk(index - 1, chunk);
    for (const trace::Note& note : chunk.notes()) last = std::max(last, note.time());
    chunk.events().for_each([&](const Event& event) {
      last = std::max(last, event.time);
      return true;
    });
  }
  return file.process().start_unix_us() + last;
}

Lifespan describe(const fs::path& path) {
  try {
    const TraceFile file(path);
    if (file.chunk_count() != 0) return {file.process(), last_unix_us(file)};
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): reported if the trace turns out to be wanted
  }
  Lifespan unread{{}, modified_unix_us(path)};
  unread.process.set_launch_unix_us(unread.last_unix_us);
  return unread;
}

std::vector<fs::path> newest_run(const fs::path& folder, std::vector<Message>& notes) {
  std::vector<fs::path> paths = list_traces(folder);
  if (paths.empty()) throw AnalysisError({"error.no_traces", folder.native(), kTraceSuffix});
  std::vector<Lifespan> spans(paths.size());
  for_each_in_parallel(paths.size(), [&](size_t index) { spans[index] = describe(paths[index]); });
  std::ranges::sort(std::views::zip(spans, paths), std::greater(), [](const auto& entry) {
    const Lifespan& span = std::get<0>(entry);
    return std::pair(std::max(span.process.start_unix_us(), span.since()), std::get<1>(entry).native());
  });

  const std::optional<RunMarker> marker = read_run_marker(folder);
  bool is_newest = !marker;
  std::vector<fs::path> run;
  for (const size_t index : find_run(spans)) {
    run.push_back(paths[index]);
    is_newest = is_newest || spans[index].process.run_id() == marker->run_id ||
                spans[index].last_unix_us >= marker->start_unix_us;
  }
  if (!is_newest) throw NothingRecorded({"error.nothing_recorded", folder.native(), run.front().native()});
  std::ranges::sort(run);
  notes.emplace_back("note.newest_run", folder.native(), run.size(), nonzero(paths.size() - run.size()));
  return run;
}

}  // namespace

std::vector<fs::path> list_traces(const fs::path& folder) {
  std::vector<fs::path> traces;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (entry.path().extension() == kTraceSuffix && entry.is_regular_file()) traces.push_back(entry.path());
  }
  if (error) throw AnalysisError({"error.in_file", folder.native(), error.message()});
  std::ranges::sort(traces);
  return traces;
}

std::vector<fs::path> expand_inputs(const std::vector<fs::path>& inputs, std::vector<Message>& notes) {
  std::vector<fs::path> traces;
  std::set<fs::path> seen;
  for (const fs::path& input : inputs) {
    std::error_code ignored;
    std::vector<fs::path> paths(1, input);
    if (fs::is_directory(input, ignored)) paths = newest_run(input, notes);
    for (const fs::path& path : paths) {
      // A pipe has no canonical name.
      const fs::path canonical = fs::canonical(path, ignored);
      if (seen.insert(canonical.empty() ? path : canonical).second) traces.push_back(path);
    }
  }
  return traces;
}

}  // namespace whyoom
