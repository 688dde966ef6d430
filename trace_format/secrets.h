// Replaces what could be a secret with ***, going by its name and by its shape. Numbers and ordinary options stay.
// The job masks what it writes, and readers mask again, since older traces and logs were not masked as well.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace whyoom {

std::vector<std::string> mask_command(std::vector<std::string> command);

// Only a line's strings and comments can hold a secret, so its code stays as it is.
std::string mask_source(std::string_view line);

}  // namespace whyoom
