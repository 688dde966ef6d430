// The part of the session that attach and detach drive. One thread at a time calls these, and trouble throws.
#pragma once

#include <filesystem>

#include "recorder/session/attachment.h"

namespace whyoom::recorder {

// Throws in a child that can never record.
void check_is_not_forked();

// For a library that was loaded into a running job: makes the session, detached. Later calls do nothing.
void start_detached_session(LateWork work);

// If this throws, nothing has changed.
std::filesystem::path begin_trace(const std::filesystem::path& directory, uint64_t max_size);
void end_trace();

}  // namespace whyoom::recorder
