#pragma once

#include "analyzer/scene.h"

namespace whyoom {

// Explains the exception in a GPU core, if one was given.
void examine_fault(const Scene& scene, Report& report);

}  // namespace whyoom
