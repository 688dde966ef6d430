#pragma once

#include "viewer/text/page.h"

namespace whyoom {

// The size, or the call where it names none.
std::string describe_size(const RefusedRequest& request);

void print_failed_request(Page& page, const RefusedRequest& request);
// Those that the job recovered from, or the failures besides the one that is explained.
void print_survived(Page& page, const Report& report, bool recovered);

}  // namespace whyoom
