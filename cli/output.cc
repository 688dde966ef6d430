#include "cli/output.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <iostream>

#include "cli/progress_bar.h"
#include "trace_format/input_error.h"

namespace whyoom::cli {

void print(std::string_view text) {
  stop_progress_bar();
  if (!(std::cout << text).flush()) throw InputError("the answer could not be written to standard output");
}

bool takes_escape_codes(int descriptor) {
  const char* terminal = getenv("TERM");
  return isatty(descriptor) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
}

TextStyle style_for(int descriptor) {
  if (isatty(descriptor) == 0) return {};
  const char* no_color = getenv("NO_COLOR");
  winsize size{};
  ioctl(descriptor, TIOCGWINSZ, &size);
  return {.bars = true,
          .colour = takes_escape_codes(descriptor) && (no_color == nullptr || *no_color == 0),
          .width = size.ws_col};
}

}  // namespace whyoom::cli
