#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace whyoom {

inline constexpr uint64_t kMiB = uint64_t{1} << 20;
inline constexpr uint64_t kGiB = uint64_t{1} << 30;

std::string format_bytes(uint64_t bytes);
std::string format_signed_bytes(int64_t bytes);
std::string format_share(uint64_t part, uint64_t whole);
std::string format_duration(uint64_t microseconds);
// "1 block", "2 blocks"
std::string format_count(uint64_t count, std::string_view noun);

// "90", "1.5s", "250ms", "2m", "1h", in microseconds.
std::optional<uint64_t> parse_duration(std::string_view text);

}  // namespace whyoom
