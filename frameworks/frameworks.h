#pragma once

#include "analyzer/framework.h"

namespace whyoom::frameworks {

extern const Framework kLightning, kTransformers, kPyTorch, kTensorFlow, kJax, kCuPy, kPython, kCuda;

}  // namespace whyoom::frameworks
