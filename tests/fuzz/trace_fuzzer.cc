// Checksums would stop nearly every change to a file, so an input that lacks the magic is a list of chunks, which are
// compressed here.
#include <zstd.h>

#include <protozero/pbf_writer.hpp>

#include "tests/fuzz/input.h"
#include "trace_format/chunk_writer.h"

namespace whyoom {
namespace {

constexpr std::string_view kBetweenChunks = "<chunk>";

std::string frame_chunks(std::string_view chunks) {
  static ZSTD_CCtx* const context = ZSTD_createCCtx();
  std::string trace = trace_preamble();
  protozero::pbf_writer writer(trace);
  while (!chunks.empty()) {
    const std::string_view chunk = chunks.substr(0, chunks.find(kBetweenChunks));
    chunks.remove_prefix(std::min(chunks.size(), chunk.size() + kBetweenChunks.size()));
    std::string frame(ZSTD_compressBound(chunk.size()), '\0');
    frame.resize(ZSTD_compressCCtx(context, frame.data(), frame.size(), chunk.data(), chunk.size(), 1));
    writer.add_bytes(wire::Trace::chunks, frame);
  }
  return trace;
}

}  // namespace
}  // namespace whyoom

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace whyoom;
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const std::string trace = input.starts_with(kTraceMagic) ? std::string(input) : frame_chunks(input);
  fuzz::report_on(fuzz::MemoryFile(trace.data(), trace.size()).path());
  return 0;
}
