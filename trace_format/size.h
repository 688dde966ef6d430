#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace whyoom {

// "1048576", "512M", "1.5 GiB", "80gb". Units are powers of 1024, as on a card's label.
std::optional<uint64_t> parse_size(std::string_view text);

}  // namespace whyoom
