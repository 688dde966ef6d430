#include "importers/logs/line.h"

#include "importers/logs/pattern.h"

namespace whyoom::importers::logs {
namespace {

using re2::StringPiece;

constexpr size_t kLongestPrefix = 160;

bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }

// Timestamps, quoting, and the headers of loggers that repeat theirs on each line of a traceback.
bool take_decoration(StringPiece& text) {
  static const Pattern decoration(
      R"((?:\[?\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?\]?:?(?: std(?:out|err) [FP])?|>+)"
      R"(|(?:ERROR|WARNING|INFO|CRITICAL) \d\d-\d\d \d\d:\d\d:\d\d(?:\.\d+)? \[?[\w./]+:\d+\]) ?)");
  return RE2::Consume(&text, decoration);
}

bool take_bracketed(StringPiece& text, Writer& writer) {
  static const Pattern rank(R"(\[rank ?(\d{1,7})\]:? ?)");
  static const Pattern mpirun(R"(\[(?:\d+,)?(\d{1,7})\]<std(?:out|err)>: ?)");
  static const Pattern torchrun(R"(\[(?:default|([A-Za-z][\w.-]*):)(\d{1,7})\]: ?)");
  uint32_t number = 0;
  std::string host;
  if (RE2::Consume(&text, rank, &number)) {
    writer.rank = number;
  } else if (RE2::Consume(&text, mpirun, &number) || RE2::Consume(&text, torchrun, &host, &number)) {
    writer.rank = number;
    writer.host = host;
  } else {
    return false;
  }
  writer.is_surely_a_rank = true;
  return true;
}

// Ray's and vLLM's: (Worker rank=1 pid=123, ip=10.0.0.1)
bool take_worker(StringPiece& text, Writer& writer) {
  static const Pattern worker(R"(\((?:([^()]{0,80}) )?pid=(\d{1,9})(?:, ip=([\w.:]+))?\) ?)");
  static const Pattern rank(R"((?:rank=|_TP)(\d{1,7}))");
  StringPiece name;
  if (!RE2::Consume(&text, worker, &name, &writer.pid, &writer.host)) return false;
  if (uint32_t number = 0; RE2::PartialMatch(name, rank, &number)) writer.rank = number;
  return true;
}

bool take_slurm_label(StringPiece& text, Writer& writer) {
  static const Pattern label(R"( {0,4}(\d{1,5}):(?: |$))");
  uint32_t number = 0;
  if (!writer.key.empty() || !RE2::Consume(&text, label, &number)) return false;
  writer.rank = number;
  return true;
}

bool take_container(StringPiece& text, const Writer& writer) {
  static const Pattern name(R"([a-z][\w.-]*[-_]\d+ +\| ?)");
  return writer.key.empty() && contains(std::string_view(text).substr(0, 48), " |") && RE2::Consume(&text, name);
}

// The first byte says which patterns are worth trying.
bool take_identity(StringPiece& text, Writer& writer) {
  const char first = text[0];
  if (first == '[') return take_bracketed(text, writer);
  if (first == '(') return take_worker(text, writer);
  if (first == ' ' || is_digit(first))
    return contains(std::string_view(text).substr(0, 10), ":") && take_slurm_label(text, writer);
  return take_container(text, writer);
}

}  // namespace

bool is_escaped(std::string_view line) {
  static const Pattern escape(R"(\\n(?:[^a-z_]|$)|\\"|\\u00|\\r\\n)");
  return contains(line, "\\") && RE2::PartialMatch(line, escape);
}

std::string unescape(std::string_view line) {
  std::string text;
  for (size_t at = 0; at < line.size(); ++at) {
    if (line[at] != '\\' || at + 1 == line.size()) {
      text += line[at];
      continue;
    }
    const char letter = line[++at];
    const size_t digits = letter == 'u' ? 4 : letter == 'x' ? 2 : 0;
    unsigned code = 0;
    if (digits != 0 && RE2::Hex(&code).Parse(line.data() + at + 1, std::min(digits, line.size() - at - 1))) {
      text += code < 0x80 ? static_cast<char>(code) : ' ';
      at += digits;
    } else {
      text += letter == 'n' || letter == 'r' ? '\n' : letter == 't' ? '\t' : letter;
    }
  }
  return text;
}

void remove_colours(std::string& line) {
  // The escape byte is often lost, or spelled out.
  static const Pattern colour(
      R"(\x1b\[[0-9;?]*[A-Za-z]|(?:\\u001[bB]|\\x1[bB]|[\\#]033|\^\[|\xef\xbf\xbd|\xe2\x90\x9b)?\[[0-9][0-9;]*m)");
  for (size_t at = line.find('['); at != std::string::npos; at = line.find('[', at + 1)) {
    const size_t end = line.find_first_not_of("0123456789;", at + 1);
    if ((at != 0 && line[at - 1] == '\x1b') || (end != std::string::npos && line[end] == 'm')) {
      RE2::GlobalReplace(&line, colour, "");
      return;
    }
  }
}

Line split_prefixes(std::string_view whole) {
  if (whole.starts_with("\xef\xbb\xbf") || whole.starts_with("\xff\xfe"))
    whole.remove_prefix(whole[0] == '\xef' ? 3 : 2);
  Line line;
  StringPiece text(whole);
  while (!text.empty() && whole.size() - text.size() < kLongestPrefix) {
    const StringPiece before = text;
    if (take_identity(text, line.writer)) {
      const std::string_view prefix(before.data(), before.size() - text.size());
      line.writer.key += prefix.substr(0, prefix.find_last_not_of(' ') + 1);
    } else if (!take_decoration(text)) {
      // PyTorch's own prefix may follow one that is not known here.
      const size_t rank = std::string_view(text).substr(0, kLongestPrefix / 2).find("[rank", 1);
      if (rank == std::string_view::npos) break;
      text.remove_prefix(rank);
    }
  }
  line.has_prefix = text.size() != whole.size();
  line.text = std::string_view(text);
  return line;
}

}  // namespace whyoom::importers::logs
