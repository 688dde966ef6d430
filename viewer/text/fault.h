#pragma once

#include <nlohmann/json_fwd.hpp>

#include "viewer/text/page.h"

namespace whyoom {

void print_fault(Page& page, const Report& report);
void add_fault(nlohmann::ordered_json& json, const Report& report);

}  // namespace whyoom
