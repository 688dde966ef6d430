#pragma once

#include <cstdint>

namespace whyoom::interpose::pytorch {

// A site that holds only the path of the innermost nn.Module that this thread is running, or 0.
// It takes the GIL the first time that it meets a module, so the caller must hold none of PyTorch's locks.
uint32_t running_module_site();

}  // namespace whyoom::interpose::pytorch
