#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "trace_format/event.h"

struct ZSTD_CCtx_s;

namespace whyoom {

inline constexpr uint32_t kTraceVersion = 1;
inline constexpr std::string_view kTraceMagic = "\x0a\x06whyoom";  // Trace.magic, as it is encoded
inline constexpr char kTraceSuffix[] = ".whyoom";
inline constexpr char kChunkTag = wire::Trace::chunks << 3 | 2;
inline constexpr uint64_t kMaxChunkBytes = uint64_t{1} << 30;

// The bytes that come before a trace's first chunk.
std::string trace_preamble();

// Gathers events and notes, and turns them into bytes to append to a trace.
class ChunkWriter {
 public:
  ChunkWriter();

  void add(const Event& event) { events_.push_back(event); }
  void add_note(std::string_view note);
  bool empty() const { return events_.empty() && notes_.empty(); }
  std::span<const Event> events() const { return events_; }
  // As the fields of a Chunk.
  std::string_view notes() const { return notes_; }

  // Leaves the writer empty.
  std::string finish(uint64_t journal_end);
  // Takes the notes too, but no events.
  std::string checkpoint(std::span<const Event> state, uint64_t journal_end);

 private:
  std::string frame(std::string& chunk, uint64_t journal_end);

  std::vector<Event> events_;
  std::string notes_;
  std::unique_ptr<ZSTD_CCtx_s, size_t (*)(ZSTD_CCtx_s*)> compressor_;
};

}  // namespace whyoom
