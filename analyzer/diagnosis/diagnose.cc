#include "analyzer/diagnosis/diagnose.h"

namespace whyoom {

void diagnose(const Scene&, Report&) {}

}  // namespace whyoom
