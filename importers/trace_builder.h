#pragma once

#include <map>
#include <span>
#include <unordered_map>

#include "trace_format/chunk_writer.h"
#include "trace_format/reader.h"

namespace whyoom::importers {

struct NamedFrame {
  std::string function;
  std::string file;
  uint32_t line = 0;
  bool native = false;
};

// `bytes` are a whole trace, and `path` is what messages call it.
std::unique_ptr<TraceFile> open_trace_bytes(const std::filesystem::path& path, std::string_view bytes);

void add_frame(trace::NamedStack& stack, const NamedFrame& frame);

// Writes an importer's findings as a trace, into a temporary file, so that one analysis serves every input.
class TraceBuilder {
 public:
  explicit TraceBuilder(const trace::Process& process);

  void add(const Event& event);
  void add(const trace::Note& note);
  // `fill(trace::Note&)` sets the body.
  template <class Fill>
  void note(uint64_t time, const Fill& fill) {
    trace::Note note;
    note.set_time(time);
    fill(note);
    add(note);
  }

  // One whose name and size are unknown.
  void add_device(int ordinal);
  // `caveats` say what the input cannot show. With `one_moment` it has no history, and so no peak.
  void add_import(const std::string& kind, const std::filesystem::path& path, const std::vector<std::string>& caveats,
                  bool one_moment = false, bool starts_late = false);
  // The input does not show what came after `time`.
  void add_missing_end(uint64_t time);

  // Equal definitions share an id. Ids go on from those in notes given to `add`.
  uint16_t heap(int device, trace::Memory memory, const std::string& framework, const std::string& name = {});
  uint32_t lane(uint64_t stream, uint64_t pool_high = 0, uint64_t pool_low = 0);
  uint32_t tensor(const std::string& dtype, std::span<const int64_t> shape);
  // Innermost first.
  uint32_t site(std::span<const NamedFrame> frames, trace::Label label = {});
  uint32_t placeholder_site(const std::string& why_no_stack);

  // `path` is what messages call it.
  std::unique_ptr<TraceFile> finish(const std::filesystem::path& path) &&;

 private:
  template <class Definition>
  uint32_t define(trace::Note& note, Definition& definition);
  void flush();
  void write(std::string_view bytes);

  OwnedFile file_;
  ChunkWriter chunk_;
  size_t note_bytes_ = 0;
  std::unordered_map<std::string, uint32_t> ids_;
  std::map<trace::Note::BodyCase, uint32_t> last_id_;
};

}  // namespace whyoom::importers
