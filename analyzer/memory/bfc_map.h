#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

namespace whyoom {

// The line that BFC draws of its regions. One used byte marks a whole cell, so free cells understate what is free.
struct BfcMap {
  static constexpr uint64_t kCells = 100;

  explicit BfcMap(std::string_view cells) : drawn(cells.size() == kCells) {
    uint64_t run = 0;
    for (const char cell : cells) {
      run = cell == '_' ? run + 1 : 0;
      free_cells += run != 0;
      runs += run == 1;
      longest_run = std::max(longest_run, run);
    }
  }

  bool is_solid() const { return drawn && free_cells <= 2; }
  bool is_nearly_solid() const { return drawn && free_cells < 10; }
  bool has_one_gap() const { return drawn && free_cells - longest_run <= 2; }

  bool drawn;
  uint64_t free_cells = 0;
  uint64_t runs = 0;
  uint64_t longest_run = 0;
};

}  // namespace whyoom
