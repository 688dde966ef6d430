#pragma once

#include <bitset>
#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

namespace whyoom::importers::logs {

// Finds any of many words, at a cost that does not depend on how many: it looks up four bytes every few, and every word
// is long enough to be seen by one look-up.
class AnchorFinder {
 public:
  // Each has at least four bytes. Longer ones make the search faster.
  explicit AnchorFinder(std::vector<std::string> words);

  // Where the first word at or after `from` starts, or npos.
  size_t find(std::string_view text, size_t from) const;

 private:
  struct Candidate {
    size_t word;
    size_t offset;
  };

  std::vector<std::string> words_;
  size_t stride_;
  std::bitset<1 << 16> maybe_;
  std::unordered_map<uint32_t, std::vector<Candidate>> candidates_;  // largest offset first
};

}  // namespace whyoom::importers::logs
