#include "importers/logs/traceback.h"

#include <algorithm>

#include "importers/logs/pattern.h"

namespace whyoom::importers::logs {

using re2::StringPiece;

int Traceback::worth() const {
  if (frames.empty()) return 0;
  const bool has_own_line = std::ranges::any_of(frames, [](const LoggedFrame& logged) {
    return !contains(logged.frame.file, "-packages/") && !contains(logged.frame.file, "/lib/python");
  });
  return 1 + 2 * has_own_line + defines_op;
}

std::string_view framework_folder(std::string_view file, std::string_view framework) {
  const std::string folder = "-packages/" + std::string(framework == "pytorch" ? "torch" : framework) + "/";
  const size_t at = file.find(folder);
  return file.substr(0, at != std::string_view::npos ? at + folder.size() - 1 : 0);
}

std::string Traceback::framework() const {
  for (auto logged = frames.rbegin(); logged != frames.rend(); ++logged) {
    for (const char* name : {"pytorch", "tensorflow", "jax", "cupy"}) {
      if (!framework_folder(logged->frame.file, name).empty()) return name;
    }
  }
  return {};
}

std::optional<FrameInLine> find_frame(std::string_view line) {
  // Forums curl the quotes. Blanks are optional where a wrapped line may have lost them.
  static const Pattern python(
      R"re((File ?(?:"|\xe2\x80\x9c)([^"]{1,400}?)(?:"|\xe2\x80\x9d), ?line ?(\d{1,7}), ?in ?([\w<>.]{1,100})))re");
  static const Pattern ipython(R"(^ *(File (\S{1,400}\.py):(\d{1,7})(?:, in ([\w<>.]{1,100}).*)?)$)");
  static const Pattern cell(
      R"(^ *((?:Cell|Input) (In ?\[\d{1,7}\]), (?:line (\d{1,7}))?(?:,? ?in ([\w<>.]{1,100}))?.*))");
  static const Pattern old_ipython(
      R"(^((\S{1,400}\.py|<ipython-input-[\w-]{1,40}>) in ()([\w<>.]{1,100})(?:\(.*\))?) *$)");
  static const Pattern rich(R"(^((?:\xe2\x94\x82)? +(\S{1,400}\.py):(\d{1,7}) in ([\w<>.]{1,100})))");
  const bool names_file = contains(line, ".py");
  const std::pair<const Pattern*, bool> styles[] = {
      {&python, contains(line, "File")},
      {&ipython, names_file && contains(line, "File ")},
      {&cell, contains(line, " In")},
      {&old_ipython, contains(line, ".py in ") || line.starts_with("<ipython")},
      {&rich, names_file && contains(line, " in ")}};
  for (const auto& [pattern, possible] : styles) {
    StringPiece whole;
    StringPiece number;
    NamedFrame frame;
    if (!possible || !RE2::PartialMatch(line, *pattern, &whole, &frame.file, &number, &frame.function)) continue;
    RE2::Arg(&frame.line).Parse(number.data(), number.size());
    std::ranges::replace(frame.file, '\\', '/');
    const size_t start = whole.data() - line.data();
    return FrameInLine{std::move(frame), line.substr(0, start), line.substr(start + whole.size())};
  }
  return std::nullopt;
}

std::optional<std::pair<uint32_t, std::string_view>> find_marked_source(std::string_view line) {
  static const Pattern marked(
      R"(^(?:-*-> *|(?:\xe2\x94\x82)? *\xe2\x9d\xb1 *)(\d{1,7}) (?: |\xe2\x94\x82)*(.*?)(?: |\xe2\x94\x82)*$)");
  uint32_t number = 0;
  StringPiece source;
  if (!line.starts_with('-') && !contains(line, "\xe2\x9d\xb1")) return std::nullopt;
  if (!RE2::PartialMatch(line, marked, &number, &source)) return std::nullopt;
  return std::pair(number, std::string_view(source));
}

bool looks_like_exception(std::string_view line) {
  static const Pattern exception(
      R"(^\s*(?:[\w.]*(?:Error|Exception|StackTrace)\b[^=(]*(?:\(see above[^)]*\))?(?::|$)|Node: |Traceback ))");
  return RE2::PartialMatch(line, exception);
}

}  // namespace whyoom::importers::logs
