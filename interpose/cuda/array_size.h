#pragma once

#include <cuda.h>

#include <cstdint>

namespace whyoom::interpose {

// The bytes of an array's elements. The driver does not tell how much it pads them.
uint64_t array_bytes(const CUDA_ARRAY3D_DESCRIPTOR& array, unsigned mipmap_levels = 1);

}  // namespace whyoom::interpose
