#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace whyoom {

// "1048576", "512M", "1.5 GiB", "80gb". Units are powers of 1024, as on a card's label.
std::optional<uint64_t> parse_size(std::string_view text);

// The limit on one process's trace and journal together.
inline constexpr uint64_t kDefaultMaxSize = uint64_t{1} << 30;
inline constexpr uint64_t kLeastMaxSize = uint64_t{4} << 20;

// Throws InputError.
uint64_t parse_max_size(std::string_view text);

}  // namespace whyoom
