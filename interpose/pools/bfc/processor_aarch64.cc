#include <cstring>

#include "interpose/pools/bfc/processor.h"

namespace whyoom::interpose::bfc {

bool only_returns_true(const uint8_t* code) {
  const auto take = [&](uint32_t instruction) {
    const bool matches = std::memcmp(code, &instruction, sizeof instruction) == 0;
    if (matches) code += sizeof instruction;
    return matches;
  };
  take(0xd503245f);                             // bti c
  return take(0x52800020) && take(0xd65f03c0);  // mov w0, #1; ret
}

void relax() { asm volatile("yield"); }

}  // namespace whyoom::interpose::bfc
