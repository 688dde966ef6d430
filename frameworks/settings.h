// What the frameworks' allocators share: reading settings, and writing advice in their own terms.
#pragma once

#include "analyzer/explain/advice/adviser.h"

namespace whyoom::frameworks {

struct SettingWord {
  std::string key;
  std::string value;

  // These throw InputError, which says what the key takes.
  [[noreturn]] void refuse(std::string_view wanted) const;
  uint64_t mebibytes(uint64_t least) const;
  double fraction() const;
  uint64_t share_of(uint64_t card_bytes) const;
};

// "a:1,b:[2:3,4:5]" or "A=1,B=2". Throws InputError.
std::vector<SettingWord> split_settings(std::string_view text);

std::optional<uint64_t> to_count(std::string_view text);

// NAME=value, as a shell takes it.
std::string assignment(const std::string& name, const std::string& value);

// A message with its own wording, in the syntax of viewer/wording.
template <class... Values>
Message spelled(const char* text, const Values&... values) {
  Message message("framework.own", values...);
  message.spelling = text;
  return message;
}

Alternative set_variable(Alternative::Kind kind, const std::string& name, const std::string& value);

// Unless it is so already. It is not replayed.
void suggest_variable(Adviser& adviser, const std::string& name, const std::string& value, const char* reason);

// "before train.py:9"
Message before_the_call(const RefusedRequest& request);

}  // namespace whyoom::frameworks
