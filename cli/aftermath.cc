#include "cli/aftermath.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <iostream>

#include "cli/output.h"
#include "viewer/text/report.h"
#include "viewer/text/terminal.h"

namespace whyoom::cli {
namespace {

std::string shell_word(const std::string& text) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::strchr("_./+-", letter) != nullptr;
  };
  if (std::ranges::all_of(text, is_plain)) return text.starts_with('-') ? "./" + text : text;
  std::string quoted = "'";
  for (const char letter : text) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

}  // namespace

std::string report_command(const std::vector<std::filesystem::path>& inputs) {
  std::string command = "whyoom report";
  for (const std::filesystem::path& input : inputs) {
    const std::filesystem::path near = std::filesystem::proximate(input);
    // Resolving a path through /proc/PID/root would leave the container.
    const bool keep = input.native().starts_with("/proc/") || near.native().starts_with("../../");
    command += " " + inert(shell_word(keep ? input : near));
  }
  return command;
}

void print_verdict(const Report& report) {
  std::cerr << "\nwhyoom: " << render_verdict(report, style_for(STDERR_FILENO))
            << "\nMore: " << report_command({report.process.trace}) << '\n';
}

}  // namespace whyoom::cli
