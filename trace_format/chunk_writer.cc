#include "trace_format/chunk_writer.h"

#include <zstd.h>

#include <stdexcept>
#include <utility>

#include "trace_format/columns.h"
#include "trace_format/note.h"

namespace whyoom {

std::string trace_preamble() {
  std::string bytes(kTraceMagic);
  Fields(bytes).add_uint32(wire::Trace::version, kTraceVersion);
  return bytes;
}

ChunkWriter::ChunkWriter() : compressor_(ZSTD_createCCtx(), ZSTD_freeCCtx) {
  if (!compressor_) throw std::bad_alloc();
  ZSTD_CCtx_setParameter(compressor_.get(), ZSTD_c_checksumFlag, 1);
}

void ChunkWriter::add_note(std::string_view note) {
  std::string positioned;
  Fields(positioned).add_uint32(wire::Note::position, events_.size());
  positioned += note;
  Fields(notes_).add_message(wire::Chunk::notes, positioned);
}

std::string ChunkWriter::finish(uint64_t journal_end) {
  std::string chunk = std::exchange(notes_, {});
  Fields(chunk).add_message(wire::Chunk::events, encode_columns(events_));
  events_.clear();
  return frame(chunk, journal_end);
}

std::string ChunkWriter::checkpoint(std::span<const Event> state, uint64_t journal_end) {
  std::string chunk = std::exchange(notes_, {});
  Fields(chunk).add_message(wire::Chunk::checkpoint, encode_columns(state));
  return frame(chunk, journal_end);
}

std::string ChunkWriter::frame(std::string& chunk, uint64_t journal_end) {
  Fields(chunk).add_uint64(wire::Chunk::journal_end, journal_end);
  const size_t room = ZSTD_compressBound(chunk.size());
  const auto compressed = std::make_unique_for_overwrite<char[]>(room);
  const size_t size = ZSTD_compress2(compressor_.get(), compressed.get(), room, chunk.data(), chunk.size());
  if (ZSTD_isError(size)) throw std::runtime_error(ZSTD_getErrorName(size));
  std::string bytes;
  Fields(bytes).add_bytes(wire::Trace::chunks, compressed.get(), size);
  return bytes;
}

}  // namespace whyoom
