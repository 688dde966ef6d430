#pragma once

#include <cstddef>
#include <functional>

namespace whyoom {

// Calls `work(index)` for each index below `count`, on all cores. Rethrows the exception of the lowest index.
void for_each_in_parallel(size_t count, const std::function<void(size_t)>& work);

}  // namespace whyoom
