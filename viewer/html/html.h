// Pages that are one file each, and need no network. viewer/web/data.ts describes what they hold.
#pragma once

#include "analyzer/analyze.h"
#include "viewer/json/values.h"

namespace whyoom {

std::string render_html(Investigation& source);

// `diff` is what `whyoom diff --json` prints.
std::string render_diff_html(const Json& diff, Investigation& a, Investigation& b);

}  // namespace whyoom
