#include "analyzer/store/inputs.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <set>

#include <span>
#include "analyzer/parallel.h"
#include "analyzer/store/run_marker.h"
#include "analyzer/units.h"
#include "trace_format/chunk_writer.h"
#include "trace_format/reader.h"

namespace whyoom {
namespace {

namespace fs = std::filesystem;

struct TraceEntry {
  fs::path path;
  trace::Process process;
  uint64_t first_unix_us = 0;
  uint64_t last_unix_us = 0;
};

uint64_t modified_unix_us(const fs::path& path) {
  using namespace std::chrono;
  return duration_cast<microseconds>(file_clock::to_sys(fs::last_write_time(path)).time_since_epoch()).count();
}

uint64_t since(const trace::Process& process) { return std::max(process.launch_unix_us(), process.attach_unix_us()); }

// Without a launcher's id, a run is processes that were alive together and are related, or on different hosts.
bool same_run(const TraceEntry& a, const TraceEntry& b) {
  const trace::Process& p = a.process;
  const trace::Process& q = b.process;
  if (p.host() == q.host() && p.pid() == q.pid() && p.attach_unix_us() != q.attach_unix_us()) return false;
  if (!p.run_id().empty() && p.run_id() == q.run_id()) return true;
  const bool overlap = since(p) <= b.last_unix_us && since(q) <= a.last_unix_us;
  if (p.host() != q.host() || p.run_id() != q.run_id()) return overlap && p.rank() != q.rank();
  return overlap && (p.parent_pid() == q.parent_pid() || p.parent_pid() == q.pid() || p.pid() == q.parent_pid());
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

TraceEntry describe(const fs::path& path) {
  try {
    const TraceFile file(path);
    if (file.chunk_count() != 0)
      return {path, file.process(), std::max(file.process().start_unix_us(), since(file.process())),
              last_unix_us(file)};
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): reported if the trace turns out to be wanted
  }
  return {path, {}, modified_unix_us(path), modified_unix_us(path)};
}

void check_is_newest(const fs::path& folder, std::span<const TraceEntry> run) {
  const std::optional<RunMarker> marker = read_run_marker(folder);
  if (!marker || std::ranges::any_of(run, [&](const TraceEntry& trace) {
        return trace.process.run_id() == marker->run_id || trace.last_unix_us >= marker->start_unix_us;
      })) {
    return;
  }
  throw NothingRecorded(
      fmt::format("{}: the newest run has recorded nothing. To read an older one, name its trace, such as {}",
                  folder.string(), run.front().path.string()));
}

std::vector<fs::path> newest_run(const fs::path& folder, std::vector<std::string>& notes) {
  const std::vector<fs::path> paths = list_traces(folder);
  std::vector<TraceEntry> traces(paths.size());
  for_each_in_parallel(paths.size(), [&](size_t index) { traces[index] = describe(paths[index]); });
  if (traces.empty()) throw InputError(fmt::format("{}: the folder holds no {} file", folder.string(), kTraceSuffix));
  std::ranges::stable_sort(traces, std::greater(), &TraceEntry::first_unix_us);

  // Grows the run from the newest trace, since ranks need not all overlap each other.
  auto run_end = traces.begin() + 1;
  for (auto member = traces.begin(); member != run_end; ++member) {
    run_end =
        std::stable_partition(run_end, traces.end(), [&](const TraceEntry& other) { return same_run(*member, other); });
  }
  check_is_newest(folder, {traces.begin(), run_end});
  std::vector<fs::path> run;
  for (auto member = traces.begin(); member != run_end; ++member) run.push_back(member->path);
  std::ranges::sort(run);
  const size_t left_out = traces.size() - run.size();
  notes.push_back(fmt::format("Read the newest run in {}: {}{}.", folder.string(), format_count(run.size(), "process"),
                              left_out == 0 ? "" : ", leaving out " + format_count(left_out, "older trace")));
  return run;
}

}  // namespace

std::vector<fs::path> list_traces(const fs::path& folder) {
  std::vector<fs::path> traces;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (entry.path().extension() == kTraceSuffix && entry.is_regular_file()) traces.push_back(entry.path());
  }
  if (error) throw InputError(fmt::format("{}: {}", folder.string(), error.message()));
  std::ranges::sort(traces);
  return traces;
}

std::vector<fs::path> expand_inputs(const std::vector<fs::path>& inputs, std::vector<std::string>& notes) {
  std::vector<fs::path> traces;
  std::set<fs::path> seen;
  for (const fs::path& input : inputs) {
    std::error_code ignored;
    for (const fs::path& path : fs::is_directory(input, ignored) ? newest_run(input, notes) : std::vector{input}) {
      // A pipe has no canonical name.
      const fs::path canonical = fs::canonical(path, ignored);
      if (seen.insert(canonical.empty() ? path : canonical).second) traces.push_back(path);
    }
  }
  return traces;
}

}  // namespace whyoom
