#include "trace_format/chunk_stream.h"

#include <zstd.h>

#include "trace_format/chunk_writer.h"
#include "trace_format/columns.h"
#include "trace_format/files.h"

namespace whyoom {
namespace {

constexpr size_t kReadAhead = 256 << 10;

}  // namespace

ChunkStream::ChunkStream(std::filesystem::path path)
    : path_(std::move(path)), decompressor_(ZSTD_createDCtx(), ZSTD_freeDCtx) {
  if (!decompressor_) throw std::bad_alloc();
}

std::string_view ChunkStream::bytes_at(uint64_t offset, size_t size) {
  if (offset < buffer_offset_ || offset + size > buffer_offset_ + buffer_.size()) {
    buffer_ = read_from_file(path_, offset, std::max(size, kReadAhead));
    buffer_offset_ = offset;
  }
  return std::string_view(buffer_).substr(offset - buffer_offset_, size);
}

std::optional<std::pair<uint64_t, uint64_t>> ChunkStream::find_frame(uint64_t chunk_offset) {
  const std::string_view prefix = bytes_at(chunk_offset, 1 + protozero::max_varint_length);
  if (prefix.size() <= protozero::max_varint_length || prefix[0] != kChunkTag) return std::nullopt;
  const char* cursor = prefix.begin() + 1;
  const uint64_t size = protozero::decode_varint(&cursor, prefix.end());
  if (size > kMaxChunkBytes) return std::nullopt;
  return std::pair(chunk_offset + (cursor - prefix.begin()), size);
}

uint64_t ChunkStream::end_of(uint64_t offset) {
  const auto frame = find_frame(offset);
  return frame ? frame->first + frame->second : UINT64_MAX;
}

const StoredChunk& ChunkStream::read(uint64_t offset) {
  const auto require = [&](bool sound) {
    if (!sound) fail_to_write(ENOENT, path_);  // another program has cut or replaced it
  };
  const auto place = find_frame(offset);
  require(place.has_value());
  const std::string_view frame = bytes_at(place->first, place->second);
  const uint64_t size = ZSTD_getFrameContentSize(frame.data(), frame.size());
  require(size <= kMaxChunkBytes);
  message_.resize(size);
  require(ZSTD_decompressDCtx(decompressor_.get(), message_.data(), size, frame.data(), frame.size()) == size);

  chunk_.offset = offset;
  chunk_.bytes = place->first + place->second - offset;
  chunk_.journal_end = number_in(message_, wire::Chunk::journal_end);
  const std::string_view checkpoint = bytes_in(message_, wire::Chunk::checkpoint);
  chunk_.has_checkpoint = checkpoint.data() != nullptr;
  Columns(checkpoint).copy_to(chunk_.checkpoint);
  Columns(bytes_in(message_, wire::Chunk::events)).copy_to(chunk_.events);
  chunk_.notes.clear();
  for_each_in(message_, wire::Chunk::notes, [&](std::string_view note) { chunk_.notes.push_back(parse_note(note)); });
  return chunk_;
}

}  // namespace whyoom
