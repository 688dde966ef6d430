#include "viewer/text/terminal.h"

#include <fmt/format.h>

namespace whyoom {

std::string inert(std::string_view text) {
  const std::string quoted = fmt::format("{:?}", text);
  // Quotes and backslashes are harmless, and source lines are full of them.
  std::string plain;
  for (size_t at = 1; at + 1 < quoted.size(); ++at) {
    if (quoted[at] == '\\' && (quoted[at + 1] == '\\' || quoted[at + 1] == '"')) ++at;
    plain += quoted[at];
  }
  return plain;
}

}  // namespace whyoom
