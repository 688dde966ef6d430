#pragma once

#include <string>

namespace whyoom {

// Demangles, and drops template arguments, parameters and the return type.
std::string short_function_name(const char* symbol);
std::string shorten_demangled(std::string_view text);

}  // namespace whyoom
