#pragma once

#include "importers/byte_stream.h"
#include "trace_format/reader.h"

namespace whyoom::importers {

// A file or pipe, and what its first bytes say that it is. Throws InputError.
class Input {
 public:
  enum class Kind { kTrace, kSnapshot, kCore, kGpuCore, kLog };

  // A pipe can be read only once, so it is copied to a temporary file if it is a trace or is needed `again`.
  Input(std::filesystem::path path, bool again);

  const std::filesystem::path& path() const { return path_; }
  Kind kind() const { return kind_; }

  std::unique_ptr<ByteStream> open_bytes();
  std::unique_ptr<TraceFile> open_trace();

 private:
  std::filesystem::path copy_path() const;

  std::filesystem::path path_;
  Kind kind_ = Kind::kTrace;
  bool plain_trace_ = false;
  std::unique_ptr<ByteStream> pipe_;
  OwnedFile copy_{nullptr, fclose};
};

}  // namespace whyoom::importers
