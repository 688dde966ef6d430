#pragma once

#include <cstdint>
#include <string_view>

namespace whyoom {

// Decodes CPython's line table for the instruction at byte `offset`. 0 if that instruction has no line.
int python_line(uint32_t python_minor, int first_line, std::string_view table, int offset);

}  // namespace whyoom
