#include "importers/snapshot/snapshot.h"
#include "tests/fuzz/importer.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace whyoom::importers;
  return whyoom::fuzz::run_importer(data, size, is_snapshot, import_snapshot);
}
