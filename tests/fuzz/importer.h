// For targets that stop at the trace, which the trace target takes from there.
#pragma once

#include "importers/byte_stream.h"
#include "tests/fuzz/input.h"
#include "trace_format/reader.h"

namespace whyoom::fuzz {

template <class Import>
int run_importer(const uint8_t* data, size_t size, bool (*recognises)(std::string_view), const Import& import) {
  if (!recognises({reinterpret_cast<const char*>(data), size})) return -1;
  const MemoryFile file(data, size);
  try {
    importers::ByteStream input(file.path());
    const std::unique_ptr<TraceFile> trace = import(input);
    TraceChunk chunk;
    for (size_t index = 0; index < trace->chunk_count(); ++index) trace->read_chunk(index, chunk);
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): the right answer to bad input
  }
  return 0;
}

}  // namespace whyoom::fuzz
