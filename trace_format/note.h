#pragma once

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <string>
#include <string_view>

#include "trace_format/wire.h"

namespace whyoom {

// Writes a message's fields by the numbers in wire.h.
class Fields : public protozero::pbf_writer {
 public:
  explicit Fields(std::string& message) : basic_pbf_writer(message) {}

  void add_text(uint32_t field, std::string_view text) { add_bytes(field, text.data(), text.size()); }
};

// The job reads its own messages with these. They trust a field to have its type, and throw where one is cut.
inline std::string_view as_text(protozero::data_view view) { return {view.data(), view.size()}; }

template <class Visit>
void for_each_in(std::string_view message, uint32_t field, const Visit& visit) {
  protozero::pbf_reader fields(message.data(), message.size());
  while (fields.next(field, protozero::pbf_wire_type::length_delimited)) visit(as_text(fields.get_view()));
}
uint64_t number_in(std::string_view message, uint32_t field);
// With null data if the field is absent.
std::string_view bytes_in(std::string_view message, uint32_t field);

struct NoteView {
  uint32_t position = 0;
  uint64_t time = 0;
  uint32_t body = 0;
  std::string_view fields;  // of the body
};

NoteView parse_note(std::string_view note);
// Without its position, which the chunk writer adds.
std::string encode_note(const NoteView& view);

// Encodes a Note whose `body` field is written by `fill(Fields&)`.
template <class Fill>
std::string encode_note(uint32_t body, uint64_t time, const Fill& fill) {
  std::string message;
  Fields fields(message);
  fill(fields);
  return encode_note({0, time, body, message});
}

}  // namespace whyoom
