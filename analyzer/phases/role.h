#pragma once

#include <cstdint>

namespace whyoom {

// The part of a job that an allocation's stack or op shows it to belong to.
enum class Role : uint8_t { kUnknown, kPlain, kWeights, kModel, kBackward, kOptimizer };

}  // namespace whyoom
