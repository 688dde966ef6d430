#pragma once

#include <string>

#include "analyzer/report.h"

namespace whyoom {

struct TextStyle {
  bool bars = false;
  bool verdict_only = false;
};

std::string render_text(const Report& report, const TextStyle& style);

}  // namespace whyoom
