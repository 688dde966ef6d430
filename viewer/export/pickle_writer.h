// Streams a pickle of plain data, in the few opcodes that memory_viz's own reader knows.
#pragma once

#include <ostream>
#include <string>
#include <unordered_map>

namespace whyoom {

class PickleWriter {
 public:
  explicit PickleWriter(std::ostream& out);

  void number(uint64_t value);
  void flag(bool value);
  void pair(uint64_t first, uint64_t second);
  // Written once, and referred to after that. Bytes that are not UTF-8 are spelled out.
  void text(const std::string& text);

  // Keys and values alternate between these.
  void begin_dict();
  void end_dict();
  void field(const std::string& key, uint64_t value);
  void field(const std::string& key, const std::string& value);

  void begin_list();
  // Adds the value just written to the list before it.
  void append();

  // Names the value just written, for `recall`.
  uint32_t remember();
  void recall(uint32_t name);

  void finish();

 private:
  void put(unsigned char opcode, uint64_t argument = 0, size_t bytes = 0);
  void flush();

  std::ostream& out_;
  std::string buffer_;
  std::unordered_map<std::string, uint32_t> texts_;
  uint32_t remembered_ = 0;
};

}  // namespace whyoom
