#pragma once

#include <map>

#include "importers/trace_builder.h"

namespace whyoom::importers::gpu_core {

// By address: innermost first, with a frame for each inlined call. Functions keep their mangled names.
using CodeNames = std::map<uint64_t, std::vector<NamedFrame>>;

// Fills in those addresses that have no frames yet and lie in `image`, a relocated cubin.
void name_addresses(std::string image, CodeNames& names);

}  // namespace whyoom::importers::gpu_core
