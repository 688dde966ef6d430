#include "tests/fuzz/input.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  whyoom::fuzz::report_on(whyoom::fuzz::MemoryFile(data, size).path());
  return 0;
}
