#pragma once

#include "analyzer/explain/scene.h"

namespace whyoom {

// Finds what filled the memory, and adds it to the verdict.
void diagnose(const Scene& scene, Report& report);

}  // namespace whyoom
