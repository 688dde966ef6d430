#include "trace_format/size.h"

#include <charconv>
#include <cmath>
#include <string>

#include "trace_format/input_error.h"

namespace whyoom {

std::optional<uint64_t> parse_size(std::string_view text) {
  double number = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
  std::string unit(rest, text.end());
  if (unit.starts_with(' ')) unit.erase(0, 1);
  for (char& letter : unit) letter = static_cast<char>(letter | 0x20);

  constexpr std::string_view kPrefixes = "kmgtp";
  if (const size_t power = unit.empty() ? std::string::npos : kPrefixes.find(unit[0]); power != std::string::npos) {
    number = std::ldexp(number, 10 * static_cast<int>(power + 1));
    unit.erase(0, unit.substr(1) == "ib" ? 2 : 1);
  }
  if (error != std::errc() || !(unit.empty() || unit == "b") || !(number >= 0 && number < 0x1p63)) return std::nullopt;
  return static_cast<uint64_t>(number);
}

uint64_t parse_max_size(std::string_view text) {
  const std::optional<uint64_t> size = parse_size(text);
  if (size && *size >= kLeastMaxSize) return *size;
  throw InputError("--max-size and WHYOOM_MAX_SIZE take a size of at least 4M, such as 256M, not '" +
                   std::string(text) + "'");
}

}  // namespace whyoom
