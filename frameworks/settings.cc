#include "frameworks/settings.h"

#include <fmt/core.h>
#include <algorithm>
#include <charconv>

#include "trace_format/shell.h"

namespace whyoom::frameworks {
namespace {

template <class Number>
std::optional<Number> to_number(std::string_view text) {
  Number number{};
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return only_if(error == std::errc() && rest == text.data() + text.size(), number);
}

}  // namespace

std::optional<uint64_t> to_count(std::string_view text) { return to_number<uint64_t>(text); }

void SettingWord::refuse(std::string_view wanted) const {
  throw InputError(fmt::format("{} takes {}, not \"{}\"", key, wanted, value));
}

uint64_t SettingWord::mebibytes(uint64_t least) const {
  const std::optional<uint64_t> count = to_count(value);
  if (!count || *count < least) refuse(fmt::format("a whole number of MiB, {} or more", least));
  return std::min(*count, kUnlimited / kMiB) * kMiB;
}

double SettingWord::fraction() const {
  const std::optional<double> share = to_number<double>(value);
  if (!share || !(*share > 0 && *share <= 1)) refuse("a number above 0 and up to 1");
  return *share;
}

uint64_t SettingWord::share_of(uint64_t card_bytes) const {
  const double share = fraction();
  if (card_bytes == 0) throw InputError(key + " needs the card's size, which this input lacks; use --capacity");
  return static_cast<uint64_t>(share * static_cast<double>(card_bytes));
}

std::vector<SettingWord> split_settings(std::string_view text) {
  std::vector<std::string> items(1);
  int depth = 0;
  for (const char letter : text) {
    depth += (letter == '[') - (letter == ']');
    if (letter == ',' && depth == 0) {
      items.emplace_back();
    } else if (letter != ' ' && letter != '\t') {
      items.back() += letter;
    }
  }
  std::vector<SettingWord> words;
  for (const std::string& item : items) {
    if (item.empty()) continue;
    const size_t separator = item.find_first_of(":=");
    if (separator == std::string::npos) throw InputError(fmt::format("a setting is NAME:VALUE, not \"{}\"", item));
    words.push_back({item.substr(0, separator), item.substr(separator + 1)});
  }
  return words;
}

std::string assignment(const std::string& name, const std::string& value) { return name + "=" + shell_word(value); }

Alternative set_variable(Alternative::Kind kind, const std::string& name, const std::string& value) {
  const std::string text = assignment(name, value);
  return {kind, {.name = {"input.text", text}, .settings = text}, spelled("Set {0}", text), {{name, value}}};
}

void suggest_variable(Adviser& adviser, const std::string& name, const std::string& value, const char* reason) {
  if (adviser.setting(name) != value)
    adviser.best.push_back(Adviser::tried(set_variable({}, name, value), nullptr, spelled(reason)));
}

Message before_the_call(const RefusedRequest& request) {
  const std::optional<Frame> line = request.where.line();
  return spelled("before {?0 {0}|the call that failed}", line && line->users ? line : std::nullopt);
}

}  // namespace whyoom::frameworks
