#pragma once

#include "analyzer/whatif/whatif.h"
#include "viewer/json_values.h"
#include "viewer/page.h"

namespace whyoom {

Json to_json(const Outcome& outcome);
Json to_json(const WhatIf& result);

std::string render_text(const WhatIf& result, const TextStyle& style);

}  // namespace whyoom
