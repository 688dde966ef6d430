#include "viewer/sections/remedies.h"

namespace whyoom {

void add_remedies(nlohmann::ordered_json&, const Report&) {}

}  // namespace whyoom
