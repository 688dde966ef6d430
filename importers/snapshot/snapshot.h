// The pickles that torch.cuda.memory._dump_snapshot writes.
#pragma once

#include "importers/byte_stream.h"
#include "trace_format/reader.h"

namespace whyoom::importers {

bool is_snapshot(std::string_view head);
std::unique_ptr<TraceFile> import_snapshot(ByteStream& input);

}  // namespace whyoom::importers
