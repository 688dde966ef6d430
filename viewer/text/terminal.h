#pragma once

#include <string>
#include <string_view>

namespace whyoom {

// Spells out control characters and bytes that are not UTF-8, so that a job's names cannot drive a terminal.
std::string inert(std::string_view text);

}  // namespace whyoom
