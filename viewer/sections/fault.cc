#include "viewer/sections/fault.h"

namespace whyoom {

void print_fault(Page&, const Report&) {}
void add_fault(nlohmann::ordered_json&, const Report&) {}

}  // namespace whyoom
