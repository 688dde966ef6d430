// Turns addresses into offsets in files, which can be named after the process has gone.
#pragma once

#include <cstdint>
#include <span>

namespace whyoom::recorder {

// Leaves out the recorder's own frames.
uint32_t define_native_stack(std::span<const uint64_t> return_addresses);

// How many libraries have been unloaded so far.
uint64_t unload_count();

}  // namespace whyoom::recorder
