#pragma once

#include "analyzer/whatif/whatif.h"
#include "viewer/json/values.h"
#include "viewer/text/page.h"

namespace whyoom {

Json to_json(const WhatIf& result);

std::string render_text(const WhatIf& result, const TextStyle& style);

}  // namespace whyoom
