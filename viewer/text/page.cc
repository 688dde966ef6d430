#include "viewer/text/page.h"

#include <fmt/format.h>

#include <algorithm>

#include "viewer/text/terminal.h"

namespace whyoom {
namespace {

constexpr size_t kBarCells = 40;
constexpr size_t kNarrowestProse = 20;

// fmt pads by display width.
size_t columns(std::string_view text) {
  return text.size() + 2 * text.size() - fmt::formatted_size("{:<{}}", text, 2 * text.size());
}

const char* escape_for(Ink ink) {
  constexpr const char* kEscapes[] = {"", "\x1b[1m", "\x1b[2m", "\x1b[1;31m", "\x1b[1;32m", "\x1b[36m"};
  return kEscapes[static_cast<int>(ink)];
}

}  // namespace

void Page::append(const std::string& inert_text, Ink ink) {
  const bool inked = style_.colour && ink != Ink::kPlain && !inert_text.empty();
  text_ += inked ? escape_for(ink) + inert_text + "\x1b[0m" : inert_text;
}

void Page::row(std::initializer_list<Piece> pieces) {
  size_t room = style_.width != 0 ? style_.width : SIZE_MAX;
  for (const Piece& piece : pieces) {
    if (room == 0) break;
    std::string text = inert(piece.text);
    if (columns(text) > room) {
      text = fmt::format("{:.{}}", text, room - 1);
      // A wide letter takes two columns.
      for (size_t letters = room - 1; columns(text) >= room;) text = fmt::format("{:.{}}", text, --letters);
      append(text + "…", piece.ink);
      break;
    }
    room -= columns(text);
    append(text, piece.ink);
  }
  text_.erase(text_.find_last_not_of(' ') + 1);
  text_ += '\n';
}

void Page::prose(const Piece& text, const Piece& label) {
  const size_t indent = columns(label.text);
  const size_t room = style_.width == 0 ? SIZE_MAX : std::max(style_.width, indent + kNarrowestProse) - indent;
  const std::string whole = inert(text.text);
  append(label.text, label.ink);
  // A long word stays whole: it may be a setting or a path to copy.
  for (size_t begin = 0; begin < whole.size();) {
    size_t end = std::min(whole.find(' ', begin + 1), whole.size());
    while (end < whole.size()) {
      const size_t further = std::min(whole.find(' ', end + 1), whole.size());
      if (room != SIZE_MAX && columns(std::string_view(whole).substr(begin, further - begin)) > room) break;
      end = further;
    }
    if (begin != 0) text_ += '\n' + std::string(indent, ' ');
    append(whole.substr(begin, end - begin), text.ink);
    begin = end + 1;
  }
  text_ += '\n';
}

void Page::heading(const std::string& text) {
  gap();
  prose({text, Ink::kBold});
}

void Page::source(const Frame& frame) {
  if (!frame.source.empty()) row({{fmt::format("{:>6} |  ", frame.line), Ink::kDim}, {frame.source, Ink::kAccent}});
}

void Page::gap() {
  if (!text_.empty() && !text_.ends_with("\n\n")) text_ += '\n';
}

Piece Page::bar(int64_t bytes, uint64_t total, size_t used) const {
  constexpr const char* kEighths[] = {"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"};
  const size_t cells =
      style_.width == 0 ? kBarCells : std::min(kBarCells, style_.width - std::min(style_.width, used + 2));
  if (!style_.bars || bytes <= 0 || total == 0 || cells == 0) return {};
  const double share = std::min(static_cast<double>(bytes) / static_cast<double>(total), 1.0);
  const int eighths = std::max(static_cast<int>(share * static_cast<double>(cells) * 8), 1);
  std::string text = "  ";
  for (int cell = 0; cell < eighths / 8; ++cell) text += "█";
  return {text + kEighths[eighths % 8], Ink::kAccent};
}

}  // namespace whyoom
