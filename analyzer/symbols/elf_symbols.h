#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "analyzer/message.h"
#include "trace_format/trace.pb.h"

namespace whyoom {

// By offset, innermost inlined call first.
using NamedOffsets = std::map<uint64_t, std::vector<Frame>>;

struct ModuleNames {
  NamedOffsets frames;
  Message problem;  // why there are none: the file is gone, or is not the one that ran
};

// Names return addresses from the module's file, or from its separate debug file. Nothing is fetched.
ModuleNames name_offsets(const trace::Module& module, const std::set<uint64_t>& offsets, bool with_lines);

}  // namespace whyoom
