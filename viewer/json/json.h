#pragma once

#include <string>

#include "analyzer/report.h"

namespace whyoom {

std::string render_json(const Report& report);

}  // namespace whyoom
