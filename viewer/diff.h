#pragma once

#include "analyzer/diff/diff.h"
#include "viewer/json_values.h"
#include "viewer/page.h"

namespace whyoom {

Json to_json(const Diff& diff);

std::string render_text(const Diff& diff, const TextStyle& style);

}  // namespace whyoom
