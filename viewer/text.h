#pragma once

#include "viewer/page.h"

namespace whyoom {

std::string render_text(const Report& report, const TextStyle& style);
// The first lines of that alone.
std::string render_verdict(const Report& report, const TextStyle& style);

}  // namespace whyoom
