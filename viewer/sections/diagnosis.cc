#include "viewer/sections/diagnosis.h"

namespace whyoom {

void print_diagnosis(Page&, const Report&) {}
void add_diagnosis(nlohmann::ordered_json&, const Report&) {}

}  // namespace whyoom
