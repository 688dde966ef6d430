// Logs: what TensorFlow, XLA, PyTorch, CuPy and NVIDIA's libraries print when memory runs out.
#pragma once

#include "importers/byte_stream.h"
#include "importers/logs/failure.h"

namespace whyoom::importers {

using logs::ProcessLog;

std::vector<ProcessLog> read_log(ByteStream& input);
std::unique_ptr<TraceFile> import_log(const ProcessLog& log);

// Adds to `base` what the log of the same process knows: the card's figures, and the failure if `base` lacks it. If
// `base` is `alone`, the log is taken to be of its run, and InputError says if it cannot be.
std::unique_ptr<TraceFile> join_log(std::unique_ptr<TraceFile> base, const trace::Process& process,
                                    std::span<const ProcessLog> logs, bool alone);
// For messages that were found in a process's memory. Text without one changes nothing.
std::unique_ptr<TraceFile> join_log_text(std::unique_ptr<TraceFile> base, std::string_view text);

}  // namespace whyoom::importers
