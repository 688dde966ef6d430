#include "analyzer/symbols/python_lines.h"

#include <algorithm>
#include <limits>

namespace whyoom {
namespace {

// To 3.9: pairs of steps, in bytes and in lines, from one line's first instruction to the next one's.
int64_t line_from_steps(int64_t line, std::string_view table, int offset) {
  int64_t start = 0;
  for (size_t at = 0; at + 1 < table.size(); at += 2) {
    start += static_cast<uint8_t>(table[at]);
    if (start > offset) break;
    line += static_cast<int8_t>(table[at + 1]);
  }
  return line;
}

// 3.10: pairs of a range's length and its step in lines.
int64_t line_from_ranges(int64_t line, std::string_view table, int offset) {
  constexpr int8_t kNoLine = -128;
  int64_t end = 0;
  for (size_t at = 0; at + 1 < table.size(); at += 2) {
    const auto step = static_cast<int8_t>(table[at + 1]);
    if (step != kNoLine) line += step;
    end += static_cast<uint8_t>(table[at]);
    if (end > offset) return step == kNoLine ? 0 : line;
  }
  return 0;
}

// Six bits a byte, low ones first, with the sign in the lowest bit.
int64_t signed_varint(std::string_view bytes) {
  int64_t value = 0;
  for (size_t at = 0; at < std::min<size_t>(bytes.size(), 6); ++at) {
    value |= int64_t{bytes[at] & 63} << (6 * at);
    if ((bytes[at] & 64) == 0) break;
  }
  return (value & 1) != 0 ? -(value >> 1) : value >> 1;
}

// From 3.11: entries of varying length. Only an entry's first byte has its top bit set.
int64_t line_from_locations(int64_t line, std::string_view table, int offset) {
  enum Form { kSameLine = 10, kTwoLinesOn = 12, kNoColumns = 13, kLong = 14, kNoLocation = 15 };
  int64_t end = 0;
  for (size_t at = 0; at < table.size(); ++at) {
    const auto first = static_cast<uint8_t>(table[at]);
    if ((first & 128) == 0) continue;
    const int form = first >> 3 & 15;
    if (form == kNoColumns || form == kLong) line += signed_varint(table.substr(at + 1));
    if (form >= kSameLine && form <= kTwoLinesOn) line += form - kSameLine;
    end += 2 * ((first & 7) + 1);
    if (end > offset) return form == kNoLocation ? 0 : line;
  }
  return 0;
}

}  // namespace

int python_line(uint32_t python_minor, int first_line, std::string_view table, int offset) {
  if (offset < 0) return first_line;
  const auto decode = python_minor < 10 ? line_from_steps : python_minor == 10 ? line_from_ranges : line_from_locations;
  return static_cast<int>(std::clamp<int64_t>(decode(first_line, table, offset), 0, std::numeric_limits<int>::max()));
}

}  // namespace whyoom
