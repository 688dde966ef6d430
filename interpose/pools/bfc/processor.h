#pragma once

#include <cstddef>
#include <cstdint>

namespace whyoom::interpose::bfc {

inline constexpr size_t kLongestTrivialFunction = 32;

// Whether the function at `code` does nothing but return true.
bool only_returns_true(const uint8_t* code);

// One turn of a loop that waits for another thread.
void relax();

}  // namespace whyoom::interpose::bfc
