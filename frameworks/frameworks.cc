#include "frameworks/frameworks.h"

namespace whyoom {

std::span<const Framework* const> known_frameworks() {
  using namespace frameworks;
  static constexpr const Framework* kAll[] = {&kLightning, &kTransformers, &kPyTorch, &kTensorFlow,
                                              &kJax,       &kCuPy,         &kPython,  &kCuda};
  return kAll;
}

}  // namespace whyoom
