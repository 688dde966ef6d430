#include "viewer/export/pickle_writer.h"

#include <bit>

#include "viewer/text/terminal.h"

namespace whyoom {
namespace {

constexpr size_t kBufferBytes = 1 << 16;

// As Python's pickletools names them.
enum Opcode : unsigned char {
  PROTO = 0x80,
  BININT1 = 'K',
  LONG1 = 0x8a,
  NEWTRUE = 0x88,
  NEWFALSE = 0x89,
  TUPLE2 = 0x86,
  BINUNICODE = 'X',
  EMPTY_DICT = '}',
  MARK = '(',
  SETITEMS = 'u',
  EMPTY_LIST = ']',
  APPEND = 'a',
  MEMOIZE = 0x94,
  BINGET = 'h',
  LONG_BINGET = 'j',
  STOP = '.',
};

}  // namespace

PickleWriter::PickleWriter(std::ostream& out) : out_(out) { put(PROTO, 4, 1); }

void PickleWriter::put(unsigned char opcode, uint64_t argument, size_t bytes) {
  buffer_ += static_cast<char>(opcode);
  for (; bytes != 0; --bytes, argument >>= 8) buffer_ += static_cast<char>(argument);
}

void PickleWriter::number(uint64_t value) {
  if (value < 256) return put(BININT1, value, 1);
  const size_t bytes = std::bit_width(value) / 8 + 1;  // with room for the sign
  put(LONG1);
  put(bytes, value, bytes);
}

void PickleWriter::flag(bool value) { put(value ? NEWTRUE : NEWFALSE); }

void PickleWriter::pair(uint64_t first, uint64_t second) {
  number(first);
  number(second);
  put(TUPLE2);
}

void PickleWriter::text(const std::string& text) {
  if (const auto known = texts_.find(text); known != texts_.end()) return recall(known->second);
  const std::string valid = inert(text);
  put(BINUNICODE, valid.size(), 4);
  buffer_ += valid;
  texts_.emplace(text, remember());
}

void PickleWriter::begin_dict() {
  put(EMPTY_DICT);
  put(MARK);
}

void PickleWriter::end_dict() { put(SETITEMS); }

void PickleWriter::field(const std::string& key, uint64_t value) {
  text(key);
  number(value);
}

void PickleWriter::field(const std::string& key, const std::string& value) {
  text(key);
  text(value);
}

void PickleWriter::begin_list() { put(EMPTY_LIST); }

void PickleWriter::append() {
  put(APPEND);
  if (buffer_.size() >= kBufferBytes) flush();
}

uint32_t PickleWriter::remember() {
  put(MEMOIZE);
  return remembered_++;
}

void PickleWriter::recall(uint32_t name) { name < 256 ? put(BINGET, name, 1) : put(LONG_BINGET, name, 4); }

void PickleWriter::finish() {
  put(STOP);
  flush();
}

void PickleWriter::flush() {
  out_ << buffer_;
  buffer_.clear();
}

}  // namespace whyoom
