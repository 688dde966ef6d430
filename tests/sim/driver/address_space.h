#pragma once

#include <cstdint>
#include <iterator>
#include <map>

namespace sim::driver {

constexpr uint64_t RoundUp(uint64_t bytes, uint64_t unit) { return (bytes + unit - 1) / unit * unit; }

// Hands out the lowest range that fits, so a freed address is reused at once.
class AddressSpace {
 public:
  AddressSpace(uint64_t base, uint64_t bytes) : free_{{base, bytes}}, bytes_(bytes) {}

  // Zero if nothing fits.
  uint64_t Take(uint64_t bytes, uint64_t alignment) {
    for (const auto& range : free_) {
      const auto [start, length] = range;  // A copy, since the range is about to go.
      const uint64_t address = RoundUp(start, alignment);
      const uint64_t end = start + length;
      if (address > end || bytes > end - address) continue;
      free_.erase(start);
      if (address > start) free_[start] = address - start;
      if (address + bytes < end) free_[address + bytes] = end - address - bytes;
      return address;
    }
    return 0;
  }

  void Give(uint64_t address, uint64_t bytes) {
    if (auto next = free_.extract(address + bytes)) bytes += next.mapped();
    const auto range = free_.emplace(address, bytes).first;
    if (range == free_.begin()) return;
    if (auto& [start, length] = *std::prev(range); start + length == address) {
      length += bytes;
      free_.erase(range);
    }
  }

  bool IsUnused() const { return free_.size() == 1 && free_.begin()->second == bytes_; }

 private:
  std::map<uint64_t, uint64_t> free_;
  uint64_t bytes_;
};

}  // namespace sim::driver
