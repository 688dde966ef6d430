#include "cli/aftermath.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <iostream>

#include "cli/output.h"
#include "trace_format/shell.h"
#include "viewer/text/report.h"
#include "viewer/text/terminal.h"

namespace whyoom::cli {
std::string report_command(const std::vector<std::filesystem::path>& inputs) {
  std::string command = "whyoom report";
  for (const std::filesystem::path& input : inputs) {
    const std::filesystem::path near = std::filesystem::proximate(input);
    // Resolving a path through /proc/PID/root would leave the container.
    const bool keep = input.native().starts_with("/proc/") || near.native().starts_with("../../");
    const std::string& path = (keep ? input : near).native();
    command += " " + inert(shell_word(path.starts_with('-') ? "./" + path : path));
  }
  return command;
}

void print_verdict(const Report& report, const std::vector<std::filesystem::path>& inputs) {
  std::cerr << "\nwhyoom: " << render_verdict(report, style_for(STDERR_FILENO)) << "\nMore: " << report_command(inputs)
            << '\n';
}

}  // namespace whyoom::cli
