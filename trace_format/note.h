#pragma once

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

// Encodes a Note whose `body` field is written by `fill(Fields&)`. The chunk writer adds its position.
template <class Fill>
std::string encode_note(uint32_t body, uint64_t time, const Fill& fill) {
  std::string message;
  Fields fields(message);
  fill(fields);
  std::string note;
  Fields outer(note);
  outer.add_uint64(wire::Note::time, time);
  outer.add_message(body, message);
  return note;
}

}  // namespace whyoom
