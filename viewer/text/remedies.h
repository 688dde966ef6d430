#pragma once

#include <nlohmann/json_fwd.hpp>

#include "viewer/text/page.h"

namespace whyoom {

void add_remedies(nlohmann::ordered_json& json, const Report& report);

}  // namespace whyoom
