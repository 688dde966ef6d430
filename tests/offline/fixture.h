#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <functional>

#include "analyzer/analyze.h"
#include "analyzer/units.h"
#include "trace_format/chunk_writer.h"
#include "trace_format/trace.pb.h"
#include "viewer/wording/wording.h"

namespace whyoom {

// A file that is removed again, with its journal.
class ScratchFile {
 public:
  explicit ScratchFile(std::string_view bytes);
  ~ScratchFile();
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

// Writes the trace of an imaginary job on one card. A site's id is its line in train.py.
class Job {
 public:
  static constexpr uint16_t kDriver = 1, kPool = 2, kPinned = 3, kOtherGpuPool = 4;
  static constexpr uint32_t kPid = 100;
  static constexpr uint64_t kJournalId = 77;
  static constexpr uint64_t kCard = 16 * kGiB;
  static constexpr uint64_t kContext = 512 * kMiB;

  explicit Job(const std::string& file = "train.py");

  void note(const std::function<void(trace::Note&)>& fill);
  void event(Event event);
  uint64_t allocate(uint16_t heap, uint64_t bytes, uint32_t line = 1, uint32_t thread = 1);
  // Adds a segment, backed by the driver, with one block at its start.
  uint64_t segment(uint64_t bytes, uint64_t block_bytes, uint32_t line = 1, uint32_t lane = 0);
  void free(uint16_t heap, uint64_t address);
  // The job is the process with `own_pid`. With no pid, NVML is absent.
  void sample(std::vector<Neighbour> others = {}, std::optional<uint32_t> own_pid = kPid, uint64_t context = kContext);
  void refuse(uint16_t heap, uint64_t bytes, const std::function<void(trace::Refusal&)>& adjust = {});
  void exit(int status);

  void end_chunk();
  std::string bytes();
  Report report(const ReportOptions& options = {});
  uint64_t time() const { return time_; }

 private:
  ChunkWriter chunk_;
  std::string bytes_ = trace_preamble();
  uint64_t time_ = 0;
  uint64_t next_address_ = kGiB;
  std::map<uint64_t, uint64_t> driver_blocks_;
};

int64_t row(const Report& report, std::string_view name);

// Matches a function that throws an InputError whose wording has `part`.
inline auto IsRejected(const std::string& part) {
  return testing::Throws<InputError>(
      testing::ResultOf([](const InputError& error) { return say(error); }, testing::HasSubstr(part)));
}

}  // namespace whyoom
