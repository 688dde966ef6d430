// What the analyzer has to say, as data. viewer/wording puts it into words.
#pragma once

#include <concepts>
#include <variant>

#include "analyzer/symbols/frame.h"
#include "trace_format/input_error.h"

namespace whyoom {

struct Value;

struct Message {
  Message() = default;
  // `key` names a row of the wording, which refers to `values` by their positions.
  template <class... Values>
  Message(const char* key, const Values&... values) : key(key), values{Value(values)...} {}

  explicit operator bool() const { return !key.empty(); }

  std::string_view key;
  std::vector<Value> values;
  std::string_view spelling;  // a framework's own wording, which replaces the general one
};

struct Share {
  uint64_t part = 0;
  uint64_t whole = 0;  // 0: not known
};

// False, an empty optional, and empty text, lists and messages are all absent.
struct Value {
  using List = std::vector<Message>;
  std::variant<std::monostate, int64_t, uint64_t, double, std::string, Share, Shape, Frame, Attribution, List> held;

  Value(std::signed_integral auto number) : held(int64_t{number}) {}
  template <std::unsigned_integral Number>
  Value(Number number) {
    if (number || !std::same_as<Number, bool>) held = uint64_t{number};
  }
  Value(double number) : held(number) {}
  Value(const std::convertible_to<std::string_view> auto& text) {
    if (!std::string_view(text).empty()) held = std::string(text);
  }
  Value(const Share& share) : held(share) {}
  Value(const Shape& shape) : held(shape) {}
  Value(const Frame& frame) : held(frame) {}
  Value(const Attribution& where) : held(where) {}
  Value(const Message& message) : Value(List(message ? 1 : 0, message)) {}
  Value(const List& list) {
    if (!list.empty()) held = list;
  }
  template <class T>
  Value(const std::optional<T>& value) {
    if (value) *this = Value(*value);
  }
};

// Bad input that the analyzer found. what() is only the key: viewer/wording has the sentence.
struct AnalysisError : InputError {
  explicit AnalysisError(const Message& message) : InputError(std::string(message.key)), message(message) {}
  Message message;
};

}  // namespace whyoom
