#pragma once

#include "analyzer/symbols/frame.h"

namespace whyoom {

// A line that holds memory in one run.
struct HeldLine {
  Frame frame;
  std::string op;  // the one that holds most
  uint64_t bytes = 0;
  uint64_t count = 0;
};

// For each of `a`, the index of the same line in `b`, though the file may have moved and been edited.
std::vector<std::optional<size_t>> match_lines(const std::vector<HeldLine>& a, const std::vector<HeldLine>& b);

}  // namespace whyoom
