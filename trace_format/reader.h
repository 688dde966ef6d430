#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include <functional>
#include "trace_format/chunk.h"
#include "trace_format/input_error.h"

namespace whyoom {

using OwnedFile = std::unique_ptr<FILE, int (*)(FILE*)>;

// A trace file, followed by whatever its journal still holds. Bad input throws InputError.
class TraceFile {
 public:
  enum class Journal { kAbsent, kComplete, kIncomplete };

  // "-" is standard input.
  explicit TraceFile(const std::filesystem::path& path);
  // Reads `file`, a regular file, and calls it `path`.
  TraceFile(const std::filesystem::path& path, OwnedFile file);
  ~TraceFile();
  TraceFile(const TraceFile&) = delete;
  TraceFile& operator=(const TraceFile&) = delete;

  const std::filesystem::path& path() const { return path_; }
  const trace::Process& process() const { return process_; }
  size_t chunk_count() const { return own_chunks() + (appended_ ? appended_->chunk_count() : 0); }
  void read_chunk(size_t index, TraceChunk& chunk) const;

  Journal journal() const { return journal_; }

  // For a trace that is being written: takes in the chunks that were added. Later ones repeat the journal, so that
  // is left out unless this is the last call.
  void follow(bool last);
  // The job has thinned its trace, and the path now names the new file.
  bool replaced() const;

  // `rest`'s chunks follow this trace's and its journal's, in memory only.
  void append(std::unique_ptr<TraceFile> rest);

  // For a process that has ended: moves the journal's events into the file, then appends `notes`.
  void seal(const std::vector<std::string>& notes) const;

 private:
  struct Frame {
    uint64_t offset;
    uint64_t size;
  };
  struct Decoder;

  size_t own_chunks() const { return frames_.size() + !journal_chunk_.empty(); }
  [[noreturn]] void fail(const std::string& cause) const;
  std::string read_bytes(uint64_t offset, uint64_t size) const;
  void open_file();
  void load();
  void check_preamble();
  void index_frames();
  void check_cut_frame(Frame claimed) const;
  void decode(std::string_view frame, TraceChunk& chunk, const std::string& where) const;
  void recover_journal();

  std::filesystem::path path_;
  OwnedFile file_;
  std::unique_ptr<Decoder> decoder_;
  std::vector<Frame> frames_;
  uint64_t whole_bytes_ = 0;  // up to the end of the last whole chunk
  trace::Process process_;
  Journal journal_ = Journal::kAbsent;
  std::function<void()> remove_journal_;
  std::string journal_chunk_;  // as it would be appended
  uint64_t journal_end_ = 0;
  std::unique_ptr<TraceFile> appended_;
};

}  // namespace whyoom
