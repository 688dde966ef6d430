// Undoes what terminals, launchers and log collectors do to a line.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace whyoom::importers::logs {

// Who wrote a line.
struct Writer {
  std::string key;  // made of its prefixes, outermost first; empty if it has none
  std::optional<uint32_t> rank;
  uint32_t pid = 0;
  std::string host;
  bool is_surely_a_rank = false;  // "3: " may be Slurm's label, or the job's own words
};

struct Line {
  Writer writer;
  bool has_prefix = false;
  std::string_view text;
};

// Whether the line holds the text of a JSON string or a repr(). A Windows path has backslashes too.
bool is_escaped(std::string_view line);
std::string unescape(std::string_view line);

void remove_colours(std::string& line);
Line split_prefixes(std::string_view line);

}  // namespace whyoom::importers::logs
