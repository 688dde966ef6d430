#include "recorder/thinning/chunk_stream.h"

#include <zstd.h>

#include "recorder/files.h"
#include "trace_format/columns.h"

namespace whyoom::recorder {
namespace {

constexpr size_t kReadAhead = 256 << 10;
constexpr uint64_t kMaxChunkBytes = uint64_t{1} << 30;

}  // namespace

ChunkStream::ChunkStream(std::filesystem::path path)
    : path_(std::move(path)), decompressor_(ZSTD_createDCtx(), ZSTD_freeDCtx) {
  if (!decompressor_) throw std::bad_alloc();
}

std::string_view ChunkStream::bytes_at(uint64_t offset, size_t size) {
  if (offset < buffer_offset_ || offset + size > buffer_offset_ + buffer_.size()) {
    buffer_ = read_from_trace(path_, offset, std::max(size, kReadAhead));
    buffer_offset_ = offset;
  }
  return std::string_view(buffer_).substr(offset - buffer_offset_, size);
}

const StoredChunk& ChunkStream::read(uint64_t offset) {
  const auto require = [&](bool sound) {
    if (!sound) throw std::runtime_error(path_.string() + " was changed by another program");
  };
  const std::string_view prefix = bytes_at(offset, 1 + protozero::max_varint_length);
  require(prefix.size() > protozero::max_varint_length);
  const char* cursor = prefix.begin() + 1;
  const uint64_t frame_bytes = protozero::decode_varint(&cursor, prefix.end());
  const uint64_t prefix_bytes = cursor - prefix.begin();
  require(frame_bytes <= kMaxChunkBytes);
  const std::string_view frame = bytes_at(offset + prefix_bytes, frame_bytes);
  const uint64_t size = ZSTD_getFrameContentSize(frame.data(), frame.size());
  require(size <= kMaxChunkBytes);
  message_.resize(size);
  require(ZSTD_decompressDCtx(decompressor_.get(), message_.data(), size, frame.data(), frame.size()) == size);

  chunk_.offset = offset;
  chunk_.bytes = prefix_bytes + frame_bytes;
  chunk_.journal_end = number_in(message_, wire::Chunk::journal_end);
  const std::string_view checkpoint = bytes_in(message_, wire::Chunk::checkpoint);
  chunk_.has_checkpoint = checkpoint.data() != nullptr;
  Columns(checkpoint).copy_to(chunk_.checkpoint);
  Columns(bytes_in(message_, wire::Chunk::events)).copy_to(chunk_.events);
  chunk_.notes.clear();
  for_each_in(message_, wire::Chunk::notes, [&](std::string_view note) { chunk_.notes.push_back(parse_note(note)); });
  return chunk_;
}

}  // namespace whyoom::recorder
