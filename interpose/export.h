#pragma once

#include <cstdint>

// Declares `function` and exports it as `symbol`, where it stands in for another library's definition.
#define WHYOOM_EXPORT(result, function, parameters, symbol) \
  extern "C" [[gnu::visibility("default")]] result function parameters __asm__(symbol)

namespace whyoom::interpose {

// An integer or pointer argument. Hooks pass on six of them, which is right whatever a function's version takes.
using Word = uint64_t;

}  // namespace whyoom::interpose
