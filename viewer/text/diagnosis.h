#pragma once

#include <nlohmann/json_fwd.hpp>

#include "viewer/text/page.h"

namespace whyoom {

void print_diagnosis(Page& page, const Report& report);
void add_diagnosis(nlohmann::ordered_json& json, const Report& report);

}  // namespace whyoom
