#pragma once

#include "viewer/text/page.h"

namespace whyoom {

// What follows "Cause:", such as "a leak".
std::string cause_title(const Report& report);
// The report's first sentence.
std::string headline(const Report& report);

// `next` is a command to suggest.
std::string render_text(const Report& report, const TextStyle& style, const std::string& next = {});
// The first lines of that alone.
std::string render_verdict(const Report& report, const TextStyle& style);

}  // namespace whyoom
