// `run --modules`: the nn.Module behind each allocation, and the forward line behind each backward one.
#pragma once

#include <cstdint>

namespace whyoom::interpose::pytorch {

// `counted_inside`: autograd nodes hold their own reference count, as they do in later versions.
bool hook_modules(bool counted_inside);

// The site that this thread's work is done for, or 0.
uint32_t module_origin(bool in_backward);

}  // namespace whyoom::interpose::pytorch
