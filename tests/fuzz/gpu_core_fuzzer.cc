#include "importers/gpu_core/gpu_core.h"
#include "tests/fuzz/importer.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace whyoom::importers;
  return whyoom::fuzz::run_importer(data, size, is_gpu_core,
                                    [](ByteStream& input) { return import_gpu_core(input, {}); });
}
