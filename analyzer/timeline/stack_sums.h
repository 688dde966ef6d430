#pragma once

#include "analyzer/store/replay.h"

namespace whyoom {

struct SiteSum {
  uint32_t site = 0;
  uint64_t bytes = 0;
  uint64_t count = 0;
};

// The same blocks as find_holders has, by their whole stack, largest first.
std::vector<SiteSum> sum_by_site(const Replay& state, const Catalog& catalog, int device);

}  // namespace whyoom
