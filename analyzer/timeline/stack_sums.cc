#include "analyzer/timeline/stack_sums.h"

#include <algorithm>

#include "analyzer/memory/ledger.h"

namespace whyoom {

std::vector<SiteSum> sum_by_site(const Replay& state, const Catalog& catalog, int device) {
  WordMap<SiteSum> by_site;
  for (const auto& [heap, address, block] : live_blocks(state, device)) {
    if (block.waiting || catalog.heaps[heap].memory() == trace::IMPORTED) continue;
    SiteSum& sum = by_site[block.site];
    sum = {block.site, sum.bytes + block.requested, sum.count + 1};
  }
  std::vector<SiteSum> sums;
  sums.reserve(by_site.size());
  for (const auto& [site, sum] : by_site) sums.push_back(sum);
  std::ranges::sort(sums, {}, [](const SiteSum& sum) { return std::pair(~sum.bytes, sum.site); });
  return sums;
}

}  // namespace whyoom
