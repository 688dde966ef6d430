#pragma once

#include <algorithm>
#include <string>

namespace whyoom {

// `text` as one word of a shell command, quoted if it needs that.
inline std::string shell_word(std::string_view text) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view("_./+,:=-").contains(letter);
  };
  if (std::ranges::all_of(text, is_plain)) return std::string(text);
  std::string quoted = "'";
  for (const char letter : text) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

}  // namespace whyoom
