#pragma once

#include "analyzer/report.h"

namespace whyoom {

// How far an explanation goes. Each level takes more passes over the trace.
enum class Depth { kCause, kPatterns, kFixes };

// Runs the rules, and gives the report its verdict.
void explain(const Subject& subject, Depth depth, Report& report);

}  // namespace whyoom
