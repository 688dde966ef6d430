#pragma once

#include <cstdint>

namespace whyoom::recorder {

// Reads memory whose layout is known only by offsets. It may lie between a sanitizer's stack variables.
template <class T = uint64_t>
[[gnu::no_sanitize_address]] T peek(uint64_t address) {
  T value;
  __builtin_memcpy(&value, reinterpret_cast<const void*>(address), sizeof value);  // NOLINT(*-sizeof-expression)
  return value;
}

}  // namespace whyoom::recorder
