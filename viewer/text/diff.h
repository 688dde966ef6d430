#pragma once

#include "analyzer/compare/diff.h"
#include "viewer/json/values.h"
#include "viewer/text/page.h"

namespace whyoom {

Json to_json(const Diff& diff);

std::string render_text(const Diff& diff, const TextStyle& style);

}  // namespace whyoom
