// The dumps that the driver writes under CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1.
#pragma once

#include "importers/byte_stream.h"
#include "trace_format/reader.h"

namespace whyoom::importers {

bool is_gpu_core(std::string_view head);
// The result holds only notes and defines no ids, so it can be appended to a trace of `process`.
std::unique_ptr<TraceFile> import_gpu_core(ByteStream& input, const trace::Process& process);

}  // namespace whyoom::importers
