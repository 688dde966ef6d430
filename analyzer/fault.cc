#include "analyzer/fault.h"

namespace whyoom {

void examine_fault(const Scene&, Report&) {}

}  // namespace whyoom
