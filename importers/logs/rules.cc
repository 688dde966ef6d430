#include "importers/logs/rules.h"

#include <algorithm>

#include "importers/logs/anchors.h"
#include "trace_format/size.h"

namespace whyoom::importers::logs {
namespace {

constexpr size_t kContext = 200;
constexpr size_t kLongestMessage = 1024;

struct CompiledRule {
  std::string anchor;
  std::unique_ptr<Pattern> pattern;
  void (*apply)(Findings&, const Match&);
};

std::unique_ptr<Pattern> compile(std::string pattern) {
  std::erase(pattern, ' ');
  if (pattern.empty()) return nullptr;
  // {last} takes the next byte too, which shows that the number was not cut.
  constexpr std::pair<const char*, const char*> kFields[] = {
      {"\\{size\\}", R"((\\d[\\d.,\\t]*(?:[KMGTPE]iB|bytes|B)))"},
      {"\\{number\\}", R"((\\d[\\d\\t]*))"},
      {"\\{amount\\}", R"((\\d[\\d.\\t]*(?:[KMGTPE]iB|B)?))"},
      {"\\{last\\}", R"((\\d[\\d.]*(?:[KMGTPE]iB|B)|\\d+)[^\\d])"}};
  for (const auto& [field, meaning] : kFields) RE2::GlobalReplace(&pattern, field, meaning);
  return std::make_unique<Pattern>(pattern);
}

struct RuleBook {
  std::vector<CompiledRule> rules;
  AnchorFinder finder;
};

RuleBook compile_rules() {
  std::vector<CompiledRule> rules;
  std::vector<std::string> anchors;
  for (const std::span<const Rule> group : {pytorch_rules(), bfc_rules(), xla_rules(), library_rules()}) {
    for (const Rule& rule : group) {
      std::erase(anchors.emplace_back(rule.anchor), ' ');
      rules.push_back({anchors.back(), compile(rule.pattern), rule.apply});
    }
  }
  return {std::move(rules), AnchorFinder(std::move(anchors))};
}

std::optional<size_t> capture(const Pattern& pattern, std::string_view text, RE2::Anchor anchor, Match& match) {
  std::array<re2::StringPiece, std::tuple_size_v<decltype(match.groups)> + 1> found;
  const int count = pattern.NumberOfCapturingGroups() + 1;
  if (!pattern.Match(text, 0, text.size(), anchor, found.data(), count)) return std::nullopt;
  for (int group = 1; group < count; ++group) match.groups[group - 1] = std::string_view(found[group]);
  return found[0].size();
}

// Returns the length of the match, anchor included, or 0.
size_t match_rule(const CompiledRule& rule, std::string_view text, Match& match) {
  if (text.front() != rule.anchor.front() || !text.starts_with(rule.anchor)) return 0;
  if (!rule.pattern) return rule.anchor.size();
  const auto length =
      capture(*rule.pattern, text.substr(rule.anchor.size(), kLongestMessage), RE2::ANCHOR_START, match);
  return length ? rule.anchor.size() + *length : 0;
}

}  // namespace

void squeeze(std::string_view text, std::string& squeezed) {
  const size_t start = squeezed.size();
  squeezed.resize(start + text.size());
  char* end = squeezed.data() + start;
  for (const char byte : text) {
    const auto code = static_cast<unsigned char>(byte);
    *end = byte;
    end += code > ' ' && code < 0x7f && byte != '"' && byte != '\'' && byte != '`' && byte != '\\';
  }
  squeezed.resize(end - squeezed.data());
  if (start != 0 && squeezed.size() > start && std::isdigit(squeezed[start - 1]) != 0 &&
      std::isdigit(squeezed[start]) != 0)
    squeezed.insert(start, 1, kBetweenDigits);
}

std::string Match::text(size_t group) const {
  std::string text(groups[group]);
  std::erase(text, kBetweenDigits);
  return text;
}

std::optional<Size> Match::size(size_t group) const {
  std::string printed = text(group);
  std::erase(printed, ',');
  if (printed.ends_with("bytes")) printed.resize(printed.size() - 5);
  const std::optional<uint64_t> bytes = parse_size(printed);
  if (!bytes || *bytes >> 60 != 0) return std::nullopt;
  if (!printed.ends_with("iB")) return Size{*bytes, 0};
  // Some printers round and some cut, so the last digit may be off by one.
  std::ranges::replace_if(printed, [](char byte) { return byte >= '1' && byte <= '9'; }, '0');
  printed[printed.find_last_of('0')] = '1';
  return Size{*bytes, parse_size(printed).value_or(0)};
}

std::optional<int> Match::device(size_t group) const {
  constexpr uint64_t kMostDevices = 1024;
  return has(group) && size(group) && bytes(group) < kMostDevices ? std::optional<int>(bytes(group)) : std::nullopt;
}

Match Match::preceding(const Pattern& pattern) const {
  Match match;
  capture(pattern, before, RE2::UNANCHORED, match);
  return match;
}

size_t apply_rules(std::string_view squeezed, size_t from, size_t limit, Findings& findings,
                   const std::function<void(size_t)>& on_anchor) {
  static const RuleBook book = compile_rules();
  for (size_t at = book.finder.find(squeezed, from); at < limit; at = book.finder.find(squeezed, from)) {
    from = at + 1;
    Match match;
    for (const CompiledRule& rule : book.rules) {
      const size_t length = match_rule(rule, squeezed.substr(at), match);
      if (length == 0) continue;
      match.before = squeezed.substr(at - std::min(at, kContext), std::min(at, kContext));
      match.after = squeezed.substr(at + length, kContext);
      on_anchor(at);
      rule.apply(findings, match);
      from = at + length - 1;
      break;
    }
  }
  return std::max(from, limit);
}

}  // namespace whyoom::importers::logs
