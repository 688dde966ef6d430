// Figures that a message states, where a recording would have blocks and samples.
#pragma once

#include "analyzer/store/history.h"

namespace whyoom {

// No input has a history.
bool shows_one_moment(const Catalog& catalog);

// A statement describes the failure, so it changes nothing at other moments. `refusal` is the one on show, if any.
void apply_statement(const History& history, const RefusalAt* refusal, DeviceReport& device);
void apply_statement(const History& history, RefusedRequest& failure);

}  // namespace whyoom
