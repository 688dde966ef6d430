#pragma once

#include <nlohmann/json_fwd.hpp>

#include "viewer/text/page.h"

namespace whyoom {

void print_ranks(Page& page, const Report& report);
void print_processes(Page& page, const Report& report);
void add_ranks(nlohmann::ordered_json& json, const Report& report);

}  // namespace whyoom
