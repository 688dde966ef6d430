#include "trace_format/columns.h"

#include <algorithm>
#include <memory>

#include "trace_format/input_error.h"
#include "trace_format/note.h"

namespace whyoom {
namespace {

// In blocks of a fixed size, which the compiler turns into vector code.
template <class Test>
size_t count_bytes(std::string_view bytes, const Test& test) {
  constexpr size_t kBlock = 128;
  size_t count = 0;
  for (; bytes.size() >= kBlock; bytes.remove_prefix(kBlock)) {
    uint8_t in_block = 0;
    for (size_t index = 0; index < kBlock; ++index) in_block += test(bytes[index]);
    count += in_block;
  }
  return count + std::ranges::count_if(bytes, test);
}

constexpr auto kEndsNumber = [](char byte) { return static_cast<int8_t>(byte) >= 0; };

}  // namespace

std::string encode_columns(std::span<const Event> events) {
  using wire::Events;
  constexpr size_t kColumns = Events::thread + 1;
  const size_t room = events.size() * protozero::max_varint_length;
  const auto buffer = std::make_unique_for_overwrite<char[]>(kColumns * room);
  std::array<char*, kColumns> ends{};
  for (size_t field = 0; field < kColumns; ++field) ends[field] = buffer.get() + field * room;
  const auto put = [&](uint32_t field, uint64_t value) {
    ends[field] += protozero::add_varint_to_buffer(ends[field], value);
  };

  uint64_t time = 0;
  for (const Event& event : events) {
    put(Events::kind, static_cast<uint64_t>(event.kind));
    put(Events::time_delta, protozero::encode_zigzag64(static_cast<int64_t>(event.time - time)));
    time = event.time;
    put(Events::heap, event.heap);
    put(Events::address, event.address);
    put(Events::site, event.site);
    if (!has_details(event.kind)) continue;
    put(Events::requested, event.requested);
    put(Events::extra, event.size - event.requested);
    put(Events::tensor, event.tensor);
    put(Events::lane, event.lane);
    put(Events::thread, event.thread);
  }

  std::string message;
  Fields fields(message);
  for (uint32_t field = 1; field < kColumns; ++field) {
    const char* begin = buffer.get() + field * room;
    if (ends[field] != begin) fields.add_bytes(field, begin, ends[field] - begin);
  }
  return message;
}

Columns::Columns(std::string_view message) : end_(message.data() + message.size()) {
  using wire::Events;
  std::array<std::string_view, kFields> columns;
  for (protozero::pbf_reader fields(message.data(), message.size()); fields.next();) {
    if (fields.tag() >= kFields) {
      fields.skip();
    } else if (fields.wire_type() == protozero::pbf_wire_type::length_delimited && columns[fields.tag()].empty()) {
      std::string_view& column = columns[fields.tag()];
      column = as_text(fields.get_view());
    } else {
      throw InputError("has a column that is not packed in one piece");
    }
  }
  kinds_ = columns[Events::kind];
  const size_t detailed = count_bytes(kinds_, [](char kind) { return has_details(static_cast<EventKind>(kind)); });
  for (uint32_t field = Events::kind; field < kFields; ++field) {
    const size_t rows = field < Events::requested ? kinds_.size() : detailed;
    if (count_bytes(columns[field], kEndsNumber) != rows) throw InputError("has columns of unequal length");
    starts_[field] = columns[field].data();
  }
}

std::pair<uint64_t, const char*> Columns::read_long_number(const char* cursor) const try {
  const uint64_t number = protozero::decode_varint(&cursor, end_);
  return {number, cursor};
} catch (const protozero::exception&) {
  throw InputError("damaged: an event has a number of over 64 bits");
}

void Columns::copy_to(std::vector<Event>& events) const {
  events.clear();
  for_each([&](const Event& event) {
    events.push_back(event);
    return true;
  });
}

}  // namespace whyoom
