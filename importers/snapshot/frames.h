#pragma once

#include "importers/snapshot/contents.h"
#include "importers/trace_builder.h"

namespace whyoom::importers::snapshot {

inline constexpr size_t kMostNameBytes = 1024;

// Innermost first, without the interpreter's own frames.
std::vector<NamedFrame> read_frames(const pickle::Store& store, const Origin& origin);
bool has_python(const std::vector<NamedFrame>& frames);

}  // namespace whyoom::importers::snapshot
