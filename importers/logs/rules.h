// The messages that are known. They are matched against text from which blanks, quotes and line ends have been
// squeezed, so that it does not matter how a message was wrapped.
#pragma once

#include <array>
#include <functional>

#include "importers/logs/findings.h"
#include "importers/logs/pattern.h"

namespace whyoom::importers::logs {

// CUresult values.
inline constexpr uint32_t kUnknownError = 999;

// Stands for a line's end between two digits. A number that other words must follow may go on across it.
inline constexpr char kBetweenDigits = '\t';

void squeeze(std::string_view text, std::string& squeezed);

struct Match {
  std::array<std::string_view, 6> groups;
  std::string_view before;  // a little of the text on each side
  std::string_view after;

  bool has(size_t group) const { return !groups[group].empty(); }
  std::string text(size_t group) const;
  // Nothing if it is absent, or 2^60 and more, which is how "unknown" is printed.
  std::optional<Size> size(size_t group) const;
  uint64_t bytes(size_t group) const { return size(group).value_or(Size{}).bytes; }
  std::optional<int> device(size_t group) const;
  // The groups of `pattern` in the text before the anchor.
  Match preceding(const Pattern& pattern) const;
};

// Blanks in `anchor` and `pattern` are only for reading. The pattern follows the anchor, and may use:
//   {size}    a size with its unit          {number}  digits, which something else in the pattern must follow
//   {amount}  either, and likewise          {last}    either, at the end of a pattern
struct Rule {
  const char* anchor;
  const char* pattern;
  void (*apply)(Findings&, const Match&);
};

// Where several fit at one place, the first is applied.
std::span<const Rule> pytorch_rules();
std::span<const Rule> bfc_rules();
std::span<const Rule> xla_rules();
std::span<const Rule> library_rules();

// Applies the rules whose anchors start in [from, limit), and returns where to go on. `on_anchor` is told each place.
size_t apply_rules(std::string_view squeezed, size_t from, size_t limit, Findings& findings,
                   const std::function<void(size_t)>& on_anchor);

// For the rules of BFC and XLA: the failure of that size, or one that lacked a size, or a new one.
Failure& bfc_failure(Findings& findings, std::optional<Size> request, std::optional<int> device = std::nullopt);
void name_pool(Failure& failure, const std::string& pool);

}  // namespace whyoom::importers::logs
