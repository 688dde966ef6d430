#pragma once

#include "analyzer/report.h"

namespace whyoom {

// As the JSON spells them.
const char* name_of(Cause cause);
const char* name_of(MomentKind moment);

}  // namespace whyoom
