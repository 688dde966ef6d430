#include "viewer/wording/wording.h"

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <cmath>

namespace whyoom {

std::string format_bytes(uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  size_t unit = 0;
  double value = static_cast<double>(bytes) / 1024;
  for (; value >= 1023.5; ++unit) value /= 1024;
  const int decimals = value == std::floor(value) || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
  return fmt::format("{:.{}f} {}", value, decimals, kUnits[unit]);
}

std::string format_signed_bytes(int64_t bytes) {
  return bytes < 0 ? "-" + format_bytes(-static_cast<uint64_t>(bytes)) : format_bytes(bytes);
}

std::string format_share(uint64_t part, uint64_t whole) {
  const double percent = whole == 0 ? 0 : 100 * static_cast<double>(part) / static_cast<double>(whole);
  return part != 0 && percent < 0.5 ? "<1%" : fmt::format("{:.0f}%", percent);
}

std::string format_duration(uint64_t microseconds) {
  const double seconds = static_cast<double>(microseconds) / 1e6;
  if (seconds < 1) return fmt::format("{:.1f} ms", seconds * 1000);
  if (seconds < 600) return fmt::format("{:.1f} s", seconds);
  return seconds < 7200 ? fmt::format("{:.1f} min", seconds / 60) : fmt::format("{:.1f} h", seconds / 3600);
}

std::string format_count(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : noun.ends_with('s') ? "es" : "s");
}

std::optional<uint64_t> parse_duration(std::string_view text) {
  double value = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || !(value >= 0 && value < 1e9)) return std::nullopt;
  constexpr std::pair<std::string_view, double> kUnits[] = {
      {"", 1e6}, {"s", 1e6}, {"ms", 1e3}, {"m", 6e7}, {"h", 3.6e9}};
  for (const auto& [unit, microseconds] : kUnits) {
    if (text.substr(rest - text.data()) == unit) return std::llround(value * microseconds);
  }
  return std::nullopt;
}

}  // namespace whyoom
