// What a pickle holds, kept small: equal strings and equal short containers are stored once.
#pragma once

#include <tsl/robin_map.h>

#include <bit>
#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace whyoom::importers::pickle {

enum class Kind : uint8_t { kNone, kBool, kInteger, kReal, kText, kList, kDict, kLongList, kLongDict, kRecord };

// One word. The payload is a number, or an index into the store's table for that kind. Tuples and sets are lists.
class Value {
 public:
  static constexpr int kKindBits = 4;
  static constexpr uint64_t kMostIndices = uint64_t{1} << (32 - kKindBits);  // so that the memo needs only 32 bits

  constexpr Value() = default;
  constexpr explicit Value(uint64_t word) : word_(word) {}
  constexpr Value(Kind kind, uint64_t payload) : word_(payload << kKindBits | static_cast<uint64_t>(kind)) {}
  // An integer that needs more than 60 bits becomes None, and a real loses its last four.
  static constexpr Value integer(int64_t number) {
    const Value value(Kind::kInteger, number);
    return value.integer() == number ? value : Value();
  }
  static constexpr Value real(uint64_t bits) { return {Kind::kReal, bits >> kKindBits}; }

  constexpr uint64_t word() const { return word_; }
  constexpr Kind kind() const { return static_cast<Kind>(word_ & kKindMask); }
  constexpr uint64_t index() const { return word_ >> kKindBits; }
  constexpr int64_t integer() const { return static_cast<int64_t>(word_) >> kKindBits; }
  constexpr double real() const { return std::bit_cast<double>(word_ & ~kKindMask); }
  constexpr bool is_list() const { return kind() == Kind::kList || kind() == Kind::kLongList; }
  constexpr bool is_dict() const { return kind() == Kind::kDict || kind() == Kind::kLongDict; }
  // 0 unless it is a positive integer or True.
  constexpr uint64_t count() const {
    return (kind() == Kind::kInteger || kind() == Kind::kBool) && integer() > 0 ? index() : 0;
  }

  bool operator==(const Value&) const = default;

 private:
  static constexpr uint64_t kKindMask = (1 << kKindBits) - 1;

  uint64_t word_ = 0;
};

// Throws InputError when a table outgrows Value::kMostIndices.
Value indexed(Kind kind, size_t index);

class Store {
 public:
  // Texts are numbered in the order in which they are first seen.
  Value add_text(std::string_view text) { return indexed(Kind::kText, texts_.add(text)); }
  // `kind` is kList or kDict. A dict's items are keys and values in turn.
  Value add_container(Kind kind, std::span<const Value> items);
  // A short container never changes, so the result may be another value.
  Value extend(Value container, std::span<const Value> more);

  // Each is empty, or None, for a value of another kind.
  std::string_view text(Value value) const;
  std::span<const Value> list(Value value) const { return value.is_list() ? items(value) : std::span<const Value>(); }
  std::span<const Value> dict(Value value) const { return value.is_dict() ? items(value) : std::span<const Value>(); }
  Value find(Value dictionary, std::string_view key) const;

  static constexpr Value kEmptyList{Kind::kList, 0};
  static constexpr Value kEmptyDict{Kind::kDict, 0};

 private:
  // Numbers distinct byte strings, from 0 for the empty one.
  class Interner {
   public:
    Interner() { add({}); }
    size_t add(std::string_view bytes);
    std::string_view operator[](size_t index) const { return strings_[index]; }

   private:
    struct Hash {
      size_t operator()(std::string_view bytes) const;
    };

    std::deque<std::vector<char>> arena_;
    std::vector<std::string_view> strings_;
    tsl::robin_map<std::string_view, uint32_t, Hash, std::equal_to<>,
                   std::allocator<std::pair<std::string_view, uint32_t>>, true>
        indices_;
  };

  std::span<const Value> items(Value container) const;

  Interner texts_;
  Interner short_containers_;
  std::vector<std::vector<Value>> long_containers_;
};

}  // namespace whyoom::importers::pickle
