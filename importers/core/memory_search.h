// What can be recognised in the memory of a job that was not recorded.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>

namespace whyoom::importers::core {

class MemorySearch {
 public:
  // Successive pieces of memory must share this much, so that nothing is lost where they meet.
  static constexpr size_t kOverlap = 4096;

  // `address` is a multiple of 8.
  void search(std::string_view bytes, uint64_t address);

  // Out-of-memory messages, a line each.
  std::string messages() const;
  // Where the bins of a BFC allocator seem to start.
  const std::set<uint64_t>& bins() const { return bins_; }

 private:
  void find_messages(std::string_view bytes);
  void find_bins(std::string_view bytes, uint64_t address);

  std::map<std::string, std::string> messages_;  // the longest copy, by its words up to the request's size
  std::set<uint64_t> bins_;
};

}  // namespace whyoom::importers::core
