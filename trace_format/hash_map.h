#pragma once

#include <tsl/robin_map.h>

#include <array>
#include <bit>
#include <cstdint>

namespace whyoom {

constexpr uint64_t mix_hash(uint64_t hash, uint64_t word) { return (std::rotl(hash, 23) ^ word) * 0x9E3779B97F4A7C15; }

// std::hash leaves integers as they are, and aligned addresses would then share a few buckets.
struct WordHash {
  size_t operator()(uint64_t word) const { return std::rotl(mix_hash(0, word), 28); }
  template <size_t N>
  size_t operator()(const std::array<uint64_t, N>& words) const {
    uint64_t hash = 0;
    for (const uint64_t word : words) hash = mix_hash(hash, word);
    return std::rotl(hash, 28);
  }
};

// Word by word: std::array's own comparison calls memcmp.
struct WordEqual {
  bool operator()(uint64_t a, uint64_t b) const { return a == b; }
  template <size_t N>
  bool operator()(const std::array<uint64_t, N>& a, const std::array<uint64_t, N>& b) const {
    uint64_t difference = 0;
    for (size_t i = 0; i < N; ++i) difference |= a[i] ^ b[i];
    return difference == 0;
  }
};

template <class Value>
using WordMap = tsl::robin_map<uint64_t, Value, WordHash, WordEqual>;

template <size_t N, class Value>
using TupleMap = tsl::robin_map<std::array<uint64_t, N>, Value, WordHash, WordEqual>;

}  // namespace whyoom
