#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>

#include "cli/command.h"
#include "cli/progress_bar.h"
#include "trace_format/salvage.h"
#include "viewer/text/terminal.h"

namespace whyoom::cli {
namespace {

constexpr int kBadInput = 2;
constexpr std::string_view kHelpOrder[] = {"run",    "report", "whatif", "diff",   "check",      "export",
                                           "attach", "detach", "top",    "doctor", "completion", "lib"};

constexpr std::string_view kLongReaders[] = {"report", "whatif", "diff", "check", "export"};

void add_option(CLI::App& parser, const Option& option) {
  CLI::Option* added = std::visit(
      [&]<class Value>(Value* target) {
        if constexpr (std::is_same_v<Value, bool>) {
          return parser.add_flag(option.names, *target, option.help);
        } else {
          return parser.add_option(option.names, *target, option.help)->type_name(option.value);
        }
      },
      option.target);
  added->required(option.required)->envname(option.environment);
  if (!option.choices.empty()) added->check(CLI::IsMember(option.choices));
}

CLI::App* add_command(CLI::App& app, const Usage& usage) {
  CLI::App* parser = app.add_subcommand(usage.name, usage.summary);
  for (const Option& option : usage.options) add_option(*parser, option);
  std::string footer = usage.job != nullptr ? "The job's command follows the options.\n\n" : "";
  if (!usage.examples.empty()) footer += "Examples:";
  for (const std::string& example : usage.examples) footer += "\n  " + example;
  return parser->prefix_command(usage.job != nullptr)->footer(footer);
}

int dispatch(int argc, char** argv) {
  CLI::App app("Explains why a GPU job ran out of memory.", "whyoom");
  app.set_version_flag("--version", "whyoom " WHYOOM_VERSION);
  app.require_subcommand(0, 1);
  std::ranges::sort(all_commands(), {},
                    [](const auto& command) { return std::ranges::find(kHelpOrder, command->usage().name); });

  char** end = argv + argc;
  char** separator = end;
  for (const auto& command : all_commands()) {
    const Usage usage = command->usage();
    add_command(app, usage);
    // The job's own words must not go through the parser.
    if (usage.job != nullptr && argc > 1 && usage.name == argv[1])
      separator = std::find(argv, end, std::string_view("--"));
  }
  app.footer(
      "Examples:\n  whyoom run -- python train.py\n  whyoom report whyoom-traces\n  whyoom report slurm-1234.out");
  try {
    app.parse(static_cast<int>(separator - argv), argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadInput;
  }
  for (const auto& command : all_commands()) {
    const Usage usage = command->usage();
    const CLI::App* parser = app.get_subcommand(usage.name);
    if (!parser->parsed()) continue;
    if (std::vector<std::string>* job = usage.job) {
      *job = parser->remaining();
      if (separator != end) job->insert(job->end(), separator + job->empty(), end);
    }
    if (std::ranges::count(kLongReaders, usage.name) != 0) start_progress_bar();
    salvage_journals();
    return command->run();
  }
  std::cerr << app.help();
  return kBadInput;
}

}  // namespace

std::vector<std::unique_ptr<Command>>& all_commands() {
  static std::vector<std::unique_ptr<Command>> commands;
  return commands;
}

}  // namespace whyoom::cli

int main(int argc, char** argv) {
  try {
    return whyoom::cli::dispatch(argc, argv);
  } catch (const std::exception& error) {
    whyoom::cli::stop_progress_bar();
    std::cerr << "whyoom: " << whyoom::inert(whyoom::say(error)) << '\n';
    return whyoom::cli::kBadInput;
  }
}
