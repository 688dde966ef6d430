#pragma once

#include "viewer/text/page.h"

namespace whyoom {

// "float32 [8, 512] from aten::mm in MmBackward0", as far as it is known.
std::string describe_work(const std::optional<Shape>& shape, const std::string& op, const std::string& node,
                          const std::string& library);

// The line itself, and those of its callers that are the user's.
std::vector<Frame> own_lines(const Attribution& where);

void print_holders(Page& page, const std::string& title, const std::vector<Holder>& holders, size_t most);
void print_shapes(Page& page, const Report& report);
void print_holes(Page& page, const Fragmentation& map);

}  // namespace whyoom
