#pragma once

#include "analyzer/explain/scene.h"

namespace whyoom {

// Adds the fixes for the verdict's cause, replaying those that can be replayed.
void advise(const Scene& scene, Report& report);

}  // namespace whyoom
