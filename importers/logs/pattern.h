#pragma once

#include <re2/re2.h>

#include <string_view>

namespace whyoom::importers::logs {

// Matches bytes, since a log need not be UTF-8.
class Pattern : public RE2 {
 public:
  explicit Pattern(const std::string& pattern) : RE2(pattern, RE2::Latin1) {}
};

inline bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

}  // namespace whyoom::importers::logs
