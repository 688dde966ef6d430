// Reads a trace back inside a job. The offline reader cannot serve there: it needs libprotobuf.
#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include <optional>
#include "trace_format/event.h"
#include "trace_format/note.h"

struct ZSTD_DCtx_s;

namespace whyoom {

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
  // Where the chunk at `offset` says that it ends. Past the end of the file, if no whole chunk starts there.
  uint64_t end_of(uint64_t offset);

 private:
  std::filesystem::path path_;
  std::unique_ptr<ZSTD_DCtx_s, size_t (*)(ZSTD_DCtx_s*)> decompressor_;
  std::string buffer_;
  uint64_t buffer_offset_ = 0;
  std::string message_;
  StoredChunk chunk_;

  std::string_view bytes_at(uint64_t offset, size_t size);
  // Its offset and size.
  std::optional<std::pair<uint64_t, uint64_t>> find_frame(uint64_t chunk_offset);
};

}  // namespace whyoom
