#include "trace_format/chunk.h"

#include "trace_format/input_error.h"
#include "trace_format/note.h"

namespace whyoom {
namespace {

constexpr char kInvalid[] = "is not a valid message";

}  // namespace

void TraceChunk::parse() try {
  using protozero::pbf_wire_type, protozero::tag_and_type;
  events_ = {};
  checkpoint_.reset();
  notes_.Clear();
  journal_end_ = 0;
  for (protozero::pbf_reader fields(bytes_); fields.next();) {
    switch (fields.tag_and_type()) {
      case tag_and_type(wire::Chunk::events, pbf_wire_type::length_delimited):
        events_ = Columns(as_text(fields.get_view()));
        break;
      case tag_and_type(wire::Chunk::checkpoint, pbf_wire_type::length_delimited):
        checkpoint_.emplace(as_text(fields.get_view()));
        break;
      case tag_and_type(wire::Chunk::notes, pbf_wire_type::length_delimited):
        add_note(as_text(fields.get_view()));
        break;
      case tag_and_type(wire::Chunk::journal_end, pbf_wire_type::varint):
        journal_end_ = fields.get_uint64();
        break;
      default:
        fields.skip();
    }
  }
} catch (const protozero::exception&) {
  throw InputError(kInvalid);
}

void TraceChunk::add_note(std::string_view message) {
  trace::Note& note = *notes_.Add();
  if (!note.ParseFromArray(message.data(), static_cast<int>(message.size()))) throw InputError(kInvalid);
  if (note.has_kept_moment()) aftermath_of(note.kept_moment());  // to find damage while its chunk can be named
}

std::vector<Event> aftermath_of(const trace::KeptMoment& kept) {
  std::vector<Event> events;
  Columns(kept.aftermath().SerializeAsString()).copy_to(events);
  return events;
}

}  // namespace whyoom
