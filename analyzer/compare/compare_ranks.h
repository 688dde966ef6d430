#pragma once

#include "analyzer/compare/ranks.h"
#include "analyzer/store/processes.h"

namespace whyoom {

// `holders` are the chosen member's, at its failure or its peak. There must be another member.
Ranks compare_ranks(const std::vector<Member>& members, size_t chosen, const std::vector<Holder>& holders);

}  // namespace whyoom
