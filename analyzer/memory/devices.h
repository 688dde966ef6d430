#pragma once

#include "analyzer/store/history.h"
#include "analyzer/symbols/stacks.h"

namespace whyoom {

// A device as it is in `state`. `refusal` is the one at that moment, on whichever device, if there is one.
DeviceReport describe_device(const History& history, Stacks& stacks, const Replay& state, int ordinal,
                             const Moment& moment, const RefusalAt* refusal = nullptr);

}  // namespace whyoom
