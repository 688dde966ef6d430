#include "trace_format/note.h"

namespace whyoom {

NoteView parse_note(std::string_view note) {
  NoteView view;
  for (protozero::pbf_reader field(note.data(), note.size()); field.next();) {
    if (field.tag() == wire::Note::position) {
      view.position = field.get_uint32();
    } else if (field.tag() == wire::Note::time) {
      view.time = field.get_uint64();
    } else {
      view.body = field.tag();
      view.fields = as_text(field.get_view());
    }
  }
  return view;
}

std::string encode_note(const NoteView& view) {
  std::string note;
  Fields outer(note);
  outer.add_uint64(wire::Note::time, view.time);
  outer.add_text(view.body, view.fields);
  return note;
}

uint64_t number_in(std::string_view message, uint32_t field) {
  uint64_t number = 0;
  for (protozero::pbf_reader fields(message.data(), message.size()); fields.next(field);) number = fields.get_uint64();
  return number;
}

std::string_view bytes_in(std::string_view message, uint32_t field) {
  std::string_view last;
  for_each_in(message, field, [&](std::string_view bytes) { last = bytes; });
  return last;
}

}  // namespace whyoom
