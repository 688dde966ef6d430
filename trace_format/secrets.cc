#include "trace_format/secrets.h"

#include <algorithm>
#include <utility>

#include "trace_format/secret_signs.h"

namespace whyoom {
namespace {

constexpr std::string_view kMask = "***";
constexpr size_t kNone = std::string_view::npos;

bool is_quote(char letter) { return letter == '"' || letter == '\''; }
bool is_name_letter(char letter) { return is_alphanumeric(letter) || letter == '_' || letter == '-' || letter == '.'; }
bool is_token_letter(char letter) { return is_alphanumeric(letter) || std::string_view("_-+/").find(letter) != kNone; }

template <class Predicate>
size_t skip(std::string_view text, size_t at, const Predicate& matches) {
  while (at < text.size() && matches(text[at])) ++at;
  return at;
}
size_t skip_any(std::string_view text, size_t at, std::string_view letters) {
  return std::min(text.find_first_not_of(letters, at), text.size());
}
size_t find_any(std::string_view text, size_t at, std::string_view letters) {
  return std::min(text.find_first_of(letters, at), text.size());
}

// Where the string that opens at `quote` closes, or the end of the text.
size_t closing_quote(std::string_view text, size_t quote) {
  size_t at = quote + 1;
  while (at < text.size() && text[at] != text[quote]) at += text[at] == '\\' ? 2 : 1;
  return std::min(at, text.size());
}

// Marks the secret letters of one text.
class Masker {
 public:
  explicit Masker(std::string_view text) : text_(text), hidden_(text.size()) {}

  // An argument, a string or a comment. In a `whole_argument`, a value may hold spaces.
  void scan_text(size_t begin, size_t end, bool whole_argument = false) {
    scan_addresses(begin, end);
    scan_names(begin, end, whole_argument);
    scan_shapes(begin, end);
  }

  void scan_source() {
    for (size_t at = 0; at < text_.size();) {
      if (is_quote(text_[at])) {
        const size_t close = closing_quote(text_, at);
        scan_text(at + 1, close);
        scan_assignment(text_.substr(at + 1, close - at - 1), close + 1, true);
        at = close + 1;
      } else if (text_[at] == '#' || text_.substr(at, 3) == "// " || text_.substr(at, 2) == "/*") {
        return scan_text(at, text_.size());
      } else if (const size_t end = skip(text_, at, [](char c) { return is_alphanumeric(c) || c == '_'; }); end != at) {
        scan_assignment(text_.substr(at, end - at), end, false);
        at = end;
      } else {
        ++at;
      }
    }
    scan_shapes(0, text_.size(), true);  // the line may lie inside a longer string
  }

  std::string result() const {
    std::string masked;
    for (size_t at = 0; at < text_.size(); ++at) {
      if (!hidden_[at]) masked += text_[at];
      if (hidden_[at] && (at == 0 || !hidden_[at - 1])) masked += kMask;
    }
    return masked;
  }

 private:
  void hide(size_t begin, size_t end) { std::fill(hidden_.begin() + begin, hidden_.begin() + end, true); }
  void hide_value(std::string_view name, size_t begin, size_t end) {
    if (is_secret_value(name, text_.substr(begin, end - begin))) hide(begin, end);
  }

  // The user and password of a URL, and its query, whose names may be anything.
  void scan_addresses(size_t begin, size_t end) {
    const std::string_view text = text_.substr(0, end);
    for (size_t at = begin; (at = text.find("://", at)) != kNone;) {
      at += 3;
      const size_t stop = find_any(text, at, " \t\"'");
      const size_t query = std::min(text.find('?', at), stop);
      const size_t user_end = text.substr(0, stop).rfind('@');
      if (user_end != kNone && user_end > at) {
        const bool has_password = text.find(':', at) < std::min(user_end, text.find('/', at));
        if (has_password || user_end < find_any(text, at, "/?")) hide(at, user_end);
      }
      for (size_t value = query; (value = text.find('=', value)) < stop;) {
        const size_t value_end = std::min(text.find('&', ++value), stop);
        if (!is_plain_value(text.substr(value, value_end - value))) hide(value, value_end);
        value = value_end;
      }
      at = stop;
    }
  }

  // name=value, "name": "value", --name value, and Bearer value.
  void scan_names(size_t begin, size_t end, bool whole_argument) {
    const std::string_view text = text_.substr(0, end);
    for (size_t at = begin, name_end = 0; at < end; at = name_end + 1) {
      name_end = skip(text, at, is_name_letter);
      const std::string_view name = text.substr(at, name_end - at);
      if (!could_name_secret(name)) continue;
      size_t value = skip_any(text, skip_any(text, name_end, "\\\"'"), " ");
      const bool assigned = value < end && (text[value] == '=' || text[value] == ':');
      if (!assigned && !name.starts_with('-') && !is_scheme_word(name)) continue;
      value = skip_any(text, value + assigned, assigned ? " \\" : " ,");
      if (value == end || text.substr(value, 2) == "--" || text.substr(value, 2) == "//") continue;
      if (is_quote(text[value])) {
        hide_value(name, value + 1, closing_quote(text, value));
        continue;
      }
      if (const size_t word_end = find_any(text, value, " "); is_scheme_word(text.substr(value, word_end - value))) {
        value = skip_any(text, word_end, " ");
      }
      // A first word with a space in its value, as in --password="a b", has lost its quotes.
      const bool to_the_end = whole_argument && assigned && text.substr(0, value).find_first_of(" {?") == kNone;
      const size_t first_end = find_any(text, value, " \t,;&}");
      if (is_secret_value(name, text.substr(value, first_end - value)))
        hide(value, to_the_end ? end
                               : find_any(text, value,
                                          at != 0 && (text[at - 1] == '?' || text[at - 1] == '&') ? " \t&" : " \t"));
    }
  }

  void scan_shapes(size_t begin, size_t end, bool known_forms_only = false) {
    const std::string_view text = text_.substr(0, end);
    if (const size_t key = text.find("PRIVATE KEY-----", begin); key != kNone) hide(find_any(text, key, "-"), end);
    for (size_t at = begin, run_end = 0; at < end; at = run_end + 1) {
      run_end = skip(text, at, is_token_letter);
      const std::string_view run = text.substr(at, run_end - at);
      if (const size_t start = find_known_token(run); start != kNone) {
        run_end = skip(text, run_end, [](char letter) { return is_token_letter(letter) || letter == '.'; });
        hide(at + start, run_end);
      } else if (!known_forms_only && !follows_public_name(begin, at)) {
        const auto [offset, size] = find_random_part(run);
        if (size != 0)
          hide(at + offset, offset + size == run.size() ? skip_any(text, run_end, "=") : at + offset + size);
      }
    }
  }

  bool follows_public_name(size_t begin, size_t value) const {
    size_t end = value;
    while (end > 0 && std::string_view(" =:\"'").find(text_[end - 1]) != kNone) --end;
    size_t start = end;
    while (start > 0 && is_name_letter(text_[start - 1])) --start;
    return end + 2 >= begin && names_public_id(text_.substr(start, end - start));
  }

  // name = "...", name: str = "...", ["name"] = "...", name("..."), name = ("...", "...") and get("name", "...").
  void scan_assignment(std::string_view name, size_t at, bool quoted) {
    if (!could_name_secret(name) || name.find(' ') != kNone || at >= text_.size()) return;
    at = skip_any(text_, at, " ])");
    if (text_.substr(at, 5) == ": str") at = find_any(text_, at, "=");
    const bool is_variable = std::ranges::none_of(name, [](char letter) { return letter >= 'a' && letter <= 'z'; });
    const std::string_view joiners = quoted && (is_variable || name.starts_with('-')) ? " =:,(" : " =:(";
    if (quoted && text_.substr(at, 3) == "or ") at += 2;
    const size_t first = skip_any(text_, at, joiners);
    if (first == at || (!quoted && text_[at] == '(' && !takes_secret(name))) return;
    const bool is_list = text_.substr(at, first - at).find('(') != kNone;
    for (at = first;;) {
      const size_t quote = skip_any(text_, at, "rbfuRBFU");
      if (quote == text_.size() || quote - at > 2 || !is_quote(text_[quote])) return;
      const bool tripled = text_.substr(quote, 3) == std::string(3, text_[quote]);
      const size_t open = quote + (tripled ? 2 : 0);
      const size_t close = closing_quote(text_, open);
      hide_value(name, open + 1, close);
      at = skip_any(text_, std::min(close + (tripled ? 3 : 1), text_.size()), is_list ? " +," : " +");
    }
  }

  std::string_view text_;
  std::vector<bool> hidden_;
};

}  // namespace

std::vector<std::string> mask_command(std::vector<std::string> command) {
  std::string option;  // the argument before, if this one may be its value
  for (std::string& argument : command) {
    const std::string name = std::exchange(option, std::ranges::all_of(argument, is_name_letter) ? argument : "");
    if (name.starts_with('-') && !argument.starts_with("--") && is_secret_value(name, argument)) {
      argument = kMask;
    } else if (!names_public_id(name) || !std::ranges::all_of(argument, is_alphanumeric)) {
      Masker masker(argument);
      masker.scan_text(0, argument.size(), true);
      argument = masker.result();
    }
  }
  return command;
}

std::string mask_source(std::string_view line) {
  Masker masker(line);
  masker.scan_source();
  return masker.result();
}

}  // namespace whyoom
