// Reads this process's own trace back. The offline reader cannot serve here: it needs libprotobuf.
#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "trace_format/event.h"
#include "trace_format/note.h"

struct ZSTD_DCtx_s;

namespace whyoom::recorder {

struct StoredChunk {
  uint64_t offset = 0;
  uint64_t bytes = 0;
  uint64_t journal_end = 0;
  bool has_checkpoint = false;
  std::vector<Event> checkpoint;
  std::vector<Event> events;
  std::vector<NoteView> notes;
};

class ChunkStream {
 public:
  explicit ChunkStream(std::filesystem::path path);

  // Valid until the next call. The next chunk is at its offset plus its bytes.
  const StoredChunk& read(uint64_t offset);

 private:
  std::filesystem::path path_;
  std::unique_ptr<ZSTD_DCtx_s, size_t (*)(ZSTD_DCtx_s*)> decompressor_;
  std::string buffer_;
  uint64_t buffer_offset_ = 0;
  std::string message_;
  StoredChunk chunk_;

  std::string_view bytes_at(uint64_t offset, size_t size);
};

}  // namespace whyoom::recorder
