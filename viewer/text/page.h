// Text for a terminal, file or pipe. Everything goes through `inert`, so no text from a job can drive a terminal.
#pragma once

#include <fmt/core.h>

#include <span>
#include <string>
#include <vector>

#include "analyzer/report.h"
#include "viewer/wording/wording.h"

namespace whyoom {

struct TextStyle {
  bool bars = false;
  bool colour = false;
  size_t width = 0;  // 0: lines are never wrapped or cut
};

enum class Ink { kPlain, kBold, kDim, kAlarm, kGood, kAccent };

struct Piece {
  std::string text;
  Ink ink = Ink::kPlain;
};

class Page {
 public:
  explicit Page(const TextStyle& style) : style_(style) {}

  // A row of a table: what the terminal cannot hold is cut.
  void row(std::initializer_list<Piece> pieces);
  template <class... Arguments>
  void line(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    row({{fmt::format(format, std::forward<Arguments>(arguments)...)}});
  }
  // Sentences, wrapped under their first word.
  void prose(const Piece& text, const Piece& label = {});
  void heading(const std::string& text);
  void source(const Frame& frame);
  void gap();

  // Empty unless on a terminal. `used` is the columns to its left.
  Piece bar(int64_t bytes, uint64_t total, size_t used) const;

  std::string finish() && { return std::move(text_); }

 private:
  void append(const std::string& inert_text, Ink ink);

  TextStyle style_;
  std::string text_;
};

template <class T>
std::span<const T> first(const std::vector<T>& items, size_t most) {
  return std::span(items).first(std::min(items.size(), most));
}

}  // namespace whyoom
