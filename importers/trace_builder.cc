#include "importers/trace_builder.h"

#include <cstring>

namespace whyoom::importers {
namespace {

constexpr size_t kEventsPerChunk = 1 << 16;
constexpr size_t kNoteBytesPerChunk = 1 << 22;

uint32_t defined_id(const trace::Note& note) {
  return std::max({note.heap().id(), note.lane().id(), note.tensor().id(), note.named_stack().id(), note.label().id(),
                   note.site().id()});
}

[[noreturn]] void fail_to_write() {
  throw InputError(std::string("a temporary file could not be written: ") + std::strerror(errno));
}

}  // namespace

std::unique_ptr<TraceFile> open_trace_bytes(const std::filesystem::path& path, std::string_view bytes) {
  OwnedFile file(std::tmpfile(), fclose);
  if (!file || fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size() || fflush(file.get()) != 0) {
    fail_to_write();
  }
  return std::make_unique<TraceFile>(path, std::move(file));
}

void add_frame(trace::NamedStack& stack, const NamedFrame& frame) {
  stack.add_function(frame.function);
  stack.add_file(frame.file);
  stack.add_line(frame.line);
  stack.add_is_native(frame.native);
}

TraceBuilder::TraceBuilder(const trace::Process& process) : file_(std::tmpfile(), fclose) {
  if (!file_) fail_to_write();
  write(trace_preamble());
  note(0, [&](trace::Note& note) { *note.mutable_process() = process; });
}

void TraceBuilder::add(const Event& event) {
  chunk_.add(event);
  if (chunk_.events().size() >= kEventsPerChunk) flush();
}

void TraceBuilder::add(const trace::Note& note) {
  uint32_t& last = last_id_[note.body_case()];
  last = std::max(last, defined_id(note));
  const std::string encoded = note.SerializeAsString();
  chunk_.add_note(encoded);
  note_bytes_ += encoded.size();
  if (note_bytes_ >= kNoteBytesPerChunk) flush();
}

void TraceBuilder::add_device(int ordinal) {
  note(0, [&](trace::Note& note) { note.mutable_device()->set_ordinal(ordinal); });
}

void TraceBuilder::add_import(const std::string& kind, const std::filesystem::path& path,
                              const std::vector<std::string>& caveats, bool one_moment, bool starts_late) {
  note(0, [&](trace::Note& note) {
    trace::Import& imported = *note.mutable_imported();
    imported.set_kind(kind);
    imported.set_path(path);
    imported.set_one_moment(one_moment);
    imported.set_starts_late(starts_late);
    for (const std::string& caveat : caveats) imported.add_caveats(caveat);
  });
}

void TraceBuilder::add_missing_end(uint64_t time) {
  note(time, [](trace::Note& note) { note.mutable_gap()->set_recording_stopped(true); });
}

template <class Definition>
uint32_t TraceBuilder::define(trace::Note& note, Definition& definition) {
  const auto [entry, is_new] = ids_.try_emplace(note.SerializeAsString(), last_id_[note.body_case()] + 1);
  if (is_new) {
    definition.set_id(entry->second);
    add(note);
  }
  return entry->second;
}

uint16_t TraceBuilder::heap(int device, trace::Memory memory, const std::string& framework, const std::string& name) {
  trace::Note note;
  trace::Heap& heap = *note.mutable_heap();
  heap.set_device(device);
  heap.set_memory(memory);
  heap.set_framework(framework);
  heap.set_name(name);
  const uint32_t id = define(note, heap);
  if (id > UINT16_MAX) throw InputError("the input names more than 65,535 pools");
  return static_cast<uint16_t>(id);
}

uint32_t TraceBuilder::lane(uint64_t stream, uint64_t pool_high, uint64_t pool_low) {
  if ((stream | pool_high | pool_low) == 0) return 0;
  trace::Note note;
  trace::Lane& lane = *note.mutable_lane();
  lane.set_stream(stream);
  lane.set_pool_high(pool_high);
  lane.set_pool_low(pool_low);
  return define(note, lane);
}

uint32_t TraceBuilder::tensor(const std::string& dtype, std::span<const int64_t> shape) {
  trace::Note note;
  trace::Tensor& tensor = *note.mutable_tensor();
  tensor.set_dtype(dtype);
  tensor.mutable_shape()->Add(shape.begin(), shape.end());
  return define(note, tensor);
}

uint32_t TraceBuilder::site(std::span<const NamedFrame> frames, trace::Label label) {
  trace::Note note;
  trace::Site site;
  if (!frames.empty()) {
    trace::NamedStack& stack = *note.mutable_named_stack();
    for (const NamedFrame& frame : frames) add_frame(stack, frame);
    site.set_named_stack(define(note, stack));
  }
  if (label.ByteSizeLong() != 0) site.set_label(define(note, *note.mutable_label() = std::move(label)));
  return site.ByteSizeLong() != 0 ? define(note, *note.mutable_site() = site) : 0;
}

uint32_t TraceBuilder::placeholder_site(const std::string& why_no_stack) {
  trace::Label label;
  label.set_placeholder(why_no_stack);
  return site({}, std::move(label));
}

std::unique_ptr<TraceFile> TraceBuilder::finish(const std::filesystem::path& path) && {
  flush();
  if (fflush(file_.get()) != 0) fail_to_write();
  return std::make_unique<TraceFile>(path, std::move(file_));
}

void TraceBuilder::flush() {
  if (!chunk_.empty()) write(chunk_.finish(0));
  note_bytes_ = 0;
}

void TraceBuilder::write(std::string_view bytes) {
  if (fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size()) fail_to_write();
}

}  // namespace whyoom::importers
