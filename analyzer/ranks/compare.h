#pragma once

#include "analyzer/ranks/processes.h"
#include "analyzer/ranks/ranks.h"

namespace whyoom {

// `holders` are the chosen member's, at its failure or its peak. There must be another member.
Ranks compare_ranks(const std::vector<Member>& members, size_t chosen, const std::vector<Holder>& holders);

}  // namespace whyoom
