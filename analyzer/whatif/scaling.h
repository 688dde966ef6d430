#pragma once

#include "analyzer/symbols/stacks.h"
#include "analyzer/whatif/steps.h"

namespace whyoom {

// Learns how each request grows with the batch, by pairing it with the same request of a run at another batch size:
// the one with the same call path, op, and turn among those.
class Scaling {
 public:
  Scaling(const RecordedPool& other, Stacks& other_stacks, uint64_t other_batch, Stacks& stacks, uint64_t batch);

  // Sets PoolStep::bytes_per_sample.
  void annotate(Batch& batch, bool restart);

  // Of the last pass.
  double paired_share() const { return all_bytes_ == 0 ? 0 : paired_bytes_ / all_bytes_; }
  bool shrinks() const { return net_growth_ < 0; }

 private:
  struct Path {
    std::vector<uint64_t> other_sizes;
    size_t turn = 0;
  };

  std::vector<uint32_t> paths_of(const Batch& batch, Stacks& stacks, WordMap<uint32_t>& by_site);
  std::optional<double> growth_of(uint32_t path, uint64_t bytes);

  Stacks& stacks_;
  double batch_;
  double other_batch_;
  std::unordered_map<std::string, uint32_t> path_numbers_;
  WordMap<uint32_t> path_by_site_;
  std::vector<Path> paths_;
  TupleMap<2, double> by_path_and_size_;
  WordMap<double> by_size_;
  double all_bytes_ = 0;
  double paired_bytes_ = 0;
  double net_growth_ = 0;
};

}  // namespace whyoom
