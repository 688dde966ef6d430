#include "importers/snapshot/snapshot.h"
#include "tests/fuzz/input.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace whyoom;
  if (!importers::is_snapshot({reinterpret_cast<const char*>(data), size})) return -1;
  fuzz::report_on(fuzz::MemoryFile(data, size).path());
  return 0;
}
