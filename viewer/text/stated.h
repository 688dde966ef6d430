#pragma once

#include <nlohmann/json_fwd.hpp>

#include "viewer/text/page.h"

namespace whyoom {

// What a log says that has no row in the ledger.
void print_stated(Page& page, const Report& report);

// Adds each device's `stated`, and sets to null whatever an imported input cannot show.
void mark_unknowns(nlohmann::ordered_json& json, const Report& report);

}  // namespace whyoom
