#pragma once

#include <functional>
#include <string_view>

namespace whyoom::importers::logs {

// Fills a buffer, and falls short only at the end.
using ReadBytes = std::function<size_t(char* buffer, size_t size)>;

class LineSink {
 public:
  // A line that is not `whole` was cut at its end.
  virtual void on_line(std::string_view line, bool whole) = 0;
  virtual void on_skip(size_t bytes) = 0;

 protected:
  ~LineSink() = default;
};

// Gives `sink` the lines near the log's start, near its end, and near each mention of memory. It skips the rest unread.
void read_passages(const ReadBytes& read, LineSink& sink);

}  // namespace whyoom::importers::logs
