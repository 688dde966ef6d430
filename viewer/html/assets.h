// What the build makes of viewer/web.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace whyoom {

struct Asset {
  std::string_view text;
  std::array<uint8_t, 32> sha256;
};

extern const Asset kScript;
extern const Asset kStyle;

}  // namespace whyoom
