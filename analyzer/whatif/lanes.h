#pragma once

#include <set>

#include "analyzer/whatif/steps.h"

namespace whyoom {

// Numbers the parts of a pool that do not lend to each other, as the models want them.
class Lanes {
 public:
  explicit Lanes(const Catalog& catalog) : catalog_(catalog) {}

  // The caching allocator's, by the id in the trace.
  uint32_t number(uint32_t id);

  // BFC's. The trace does not say which end of a partitioned region was asked for, but the address does.
  void set_region(uint64_t address, uint64_t size);
  uint32_t end_of(const Event& allocation, const PoolConfig& config);
  void on_free(uint64_t address);

 private:
  const Catalog& catalog_;
  WordMap<uint32_t> by_id_;
  std::map<std::array<uint64_t, 3>, uint32_t> by_stream_and_pool_{{{0, 0, 0}, 0}};
  std::set<uint64_t> far_blocks_;
  uint64_t region_begin_ = 0;
  uint64_t region_end_ = 0;
  WordMap<uint64_t> far_distances_;  // by address: how far from the ordinary end
};

}  // namespace whyoom
