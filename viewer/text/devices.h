#pragma once

#include "viewer/text/page.h"

namespace whyoom {

// "GPU 0 (NVIDIA H100)" or "the host".
std::string describe_place(const Report& report, int ordinal);

// `moment` ends the heading.
void print_ledger(Page& page, const MemoryState& device, const std::string& moment);
// Side by side, if there are several.
void print_devices(Page& page, const Report& report);

}  // namespace whyoom
