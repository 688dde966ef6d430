#include <algorithm>
#include <initializer_list>

#include "interpose/pools/bfc/processor.h"

namespace whyoom::interpose::bfc {

bool only_returns_true(const uint8_t* code) {
  const auto take = [&](std::initializer_list<uint8_t> instruction) {
    const bool matches = std::equal(instruction.begin(), instruction.end(), code);
    if (matches) code += instruction.size();
    return matches;
  };
  take({0xf3, 0x0f, 0x1e, 0xfa});                                   // endbr64
  take({0x55});                                                     // push %rbp
  take({0x48, 0x89, 0xe5});                                         // mov %rsp, %rbp
  take({0x48, 0x89, 0x7d, 0xf8});                                   // mov %rdi, -8(%rbp), without optimisation
  if (!take({0xb0, 1}) && !take({0xb8, 1, 0, 0, 0})) return false;  // mov $1, %al or %eax
  take({0x48, 0x89, 0xe5});
  take({0x5d});         // pop %rbp
  return take({0xc3});  // ret
}

void relax() { __builtin_ia32_pause(); }

}  // namespace whyoom::interpose::bfc
