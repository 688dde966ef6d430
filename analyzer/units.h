#pragma once

#include <cstdint>
#include <optional>

namespace whyoom {

inline constexpr uint64_t kMiB = uint64_t{1} << 20;
inline constexpr uint64_t kGiB = uint64_t{1} << 30;

// The driver refuses while it still reports a little free, so two figures of one card may differ by this much.
inline constexpr uint64_t kDriverSlack = 64 * kMiB;
inline constexpr uint64_t kUsualContext = kGiB;

// Subtraction that stops at 0.
constexpr uint64_t less(uint64_t bytes, uint64_t part) { return bytes > part ? bytes - part : 0; }

constexpr bool at_least(uint64_t part, uint64_t percent, uint64_t whole) {
  return part != 0 && part >= whole / 100 * percent;
}

template <class T>
std::optional<T> only_if(bool condition, const T& value) {
  return condition ? std::optional(value) : std::nullopt;
}

inline std::optional<uint64_t> nonzero(uint64_t value) { return only_if(value != 0, value); }

}  // namespace whyoom
