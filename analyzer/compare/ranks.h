// What only the processes of a run together can show.
#pragma once

#include "analyzer/store/processes.h"

namespace whyoom {

struct HolderDifference {
  Attribution where;
  uint64_t bytes = 0;
  uint64_t median_bytes = 0;
};

// Processes on a GPU that belongs to another rank.
struct Misplacement {
  bool works_there = false;  // it is their main GPU, not a stray context beside their own
  std::string host;
  std::string uuid;
  int device = 0;  // as its owner numbers it
  uint32_t owner = 0;
  std::vector<uint32_t> ranks;
  uint64_t bytes = 0;         // the sum of their peaks there, without contexts
  std::optional<Frame> line;  // that first used it
};

struct Ranks {
  uint64_t failed_count = 0;
  std::optional<ProcessSummary> first_failed;
  std::optional<uint64_t> lead_us;            // before the second to fail, by the hosts' own clocks
  ProcessSummary median;                      // of the other processes, by peak
  std::vector<HolderDifference> differences;  // the reported process against that one's peak, largest first
  std::vector<Misplacement> misplaced;
};

// `holders` are the chosen member's, at its failure or its peak. There must be another member.
Ranks compare_ranks(const std::vector<Member>& members, size_t chosen, const std::vector<Holder>& holders);

}  // namespace whyoom
