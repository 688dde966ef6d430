#include "importers/logs/process_text.h"

#include <utility>

#include "importers/logs/rules.h"

namespace whyoom::importers::logs {
namespace {

constexpr size_t kMatchEvery = 8 << 10;
constexpr size_t kLongestFoundMessage = 2 << 10;
constexpr size_t kKeptBehind = 256;
constexpr size_t kLongestFrame = 600;
constexpr size_t kLongestSource = 400;

size_t indent_of(std::string_view text) { return std::min(text.find_first_not_of(" \t"), text.size()); }

std::string trimmed(std::string_view text) {
  text.remove_prefix(indent_of(text));
  return std::string(text.substr(0, std::min(text.find_last_not_of(" \t") + 1, kLongestSource)));
}

}  // namespace

void ProcessText::add_line(std::string_view text, bool whole, uint64_t position, uint64_t skipped) {
  catch_up(skipped);
  position_ = position;
  if (indent_of(text) == text.size()) return;
  std::optional<FrameInLine> found = find_frame(text);
  if (!found && !wrapped_frame_.empty() && wrapped_frame_.size() + text.size() < kLongestFrame) {
    found = find_frame(wrapped_frame_ += text);
    if (found) found->before = found->before.substr(0, indent_of(found->before));
  } else {
    wrapped_frame_ = !found && text.substr(indent_of(text)).starts_with("File") ? text.substr(0, kLongestFrame) : "";
  }
  if (!found) {
    take_card_name(text);
    if (!take_source(text)) add_text(text);
  } else {
    // A paste may have lost its line ends.
    add_frame(*found);
    for (text = found->after; (found = find_frame(text.substr(0, 4 * kLongestFrame)));) {
      add_frame(*found);
      text.remove_prefix(found->after.data() - text.data());
    }
    add_text(text);
    if (indent_of(text) != text.size()) frame_indent_.reset();
    wrapped_frame_.clear();
  }
  was_whole_ = whole;
}

void ProcessText::add_frame(const FrameInLine& found) {
  add_text(found.before);
  match_all();
  findings_.add_frame(found.frame, dropped_ + squeezed_.size());
  frame_indent_ = indent_of(found.before) == found.before.size() ? std::optional(found.before.size()) : std::nullopt;
}

// Source is kept from the rules, since it may quote a message.
bool ProcessText::take_source(std::string_view text) {
  const std::optional<size_t> indent = std::exchange(frame_indent_, std::nullopt);
  LoggedFrame* last = findings_.last_frame();
  if (last == nullptr) return false;
  if (const auto marked = find_marked_source(text)) {
    if (last->frame.line == 0) last->frame.line = marked->first;
    if (last->frame.line == marked->first) last->source = trimmed(marked->second);
    return true;
  }
  const std::string source = indent ? trimmed(text) : "";
  if (source.empty() || std::isdigit(static_cast<unsigned char>(source[0])) != 0 || !isascii(source[0]) ||
      looks_like_exception(text))
    return false;
  if (indent_of(text) > *indent || *indent == 0) last->source = source;
  return indent_of(text) > *indent;
}

// No rule can do this, since a name has blanks.
void ProcessText::take_card_name(std::string_view text) {
  static const Pattern created(R"((?:GPU|gpu):(\d{1,3})\b.*, name: ([ -~]{1,60}?), pci bus id)");
  int device = 0;
  std::string name;
  if (contains(text, "pci bus id") && RE2::PartialMatch(text, created, &device, &name))
    findings_.name_card(device, name);
}

void ProcessText::add_text(std::string_view text) {
  if (text.empty()) return;
  if (line_starts_.empty() || line_starts_.back().first != dropped_ + squeezed_.size())
    line_starts_.emplace_back(dropped_ + squeezed_.size(), position_);
  squeeze(text, squeezed_);
  if (squeezed_.size() > kMatchEvery) match(squeezed_.size() - kLongestFoundMessage);
}

void ProcessText::match(size_t limit) {
  const auto forget_lines_before = [&](size_t at) {
    while (line_starts_.size() > 1 && line_starts_[1].first <= dropped_ + at) line_starts_.pop_front();
  };
  matched_ = apply_rules(squeezed_, matched_, limit, findings_, [&](size_t at) {
    forget_lines_before(at);
    findings_.move_to(line_starts_.front().second, dropped_ + at);
  });
  const size_t done = std::min(matched_, squeezed_.size()) - std::min({matched_, squeezed_.size(), kKeptBehind});
  forget_lines_before(done);
  squeezed_.erase(0, done);
  matched_ -= done;
  dropped_ += done;
}

void ProcessText::match_all() {
  if (matched_ >= squeezed_.size()) return;
  // It shows that a number at the very end was not cut.
  if (was_whole_) squeezed_ += '\n';
  match(squeezed_.size());
}

void ProcessText::catch_up(uint64_t skipped) {
  if (skipped == skipped_) return;
  match_all();
  dropped_ += skipped - skipped_;
  skipped_ = skipped;
  frame_indent_.reset();
  wrapped_frame_.clear();
}

ProcessLog ProcessText::finish(uint64_t skipped) && {
  catch_up(skipped);
  match_all();
  findings_.move_to(position_, dropped_ + squeezed_.size());
  ProcessLog log = std::move(findings_).finish();
  log.writer = std::move(writer_);
  return log;
}

}  // namespace whyoom::importers::logs
