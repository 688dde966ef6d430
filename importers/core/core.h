// ELF cores, from the kernel or a debugger, whole or cut.
#pragma once

#include "importers/byte_stream.h"
#include "trace_format/reader.h"

namespace whyoom::importers {

bool is_core(std::string_view head);
std::unique_ptr<TraceFile> import_core(ByteStream& input);

}  // namespace whyoom::importers
