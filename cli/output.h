#pragma once

#include <string_view>

#include "viewer/text/page.h"

namespace whyoom::cli {

// Throws InputError if standard output does not take it.
void print(std::string_view text);

// What suits the terminal, file or pipe behind `descriptor`.
TextStyle style_for(int descriptor);

bool takes_escape_codes(int descriptor);

}  // namespace whyoom::cli
