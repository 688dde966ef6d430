#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>

#include "cli/commands.h"
#include "viewer/terminal.h"

namespace {

using namespace whyoom::cli;

constexpr int kBadInput = 2;

CLI::App* add_run(CLI::App& app, RunArguments& arguments) {
  CLI::App* command = app.add_subcommand("run", "Record a job, and say why it ran out of memory if it fails");
  command->add_option("-o,--output", arguments.output, "Folder for the traces (default: whyoom-traces)")
      ->type_name("DIR")
      ->envname("WHYOOM_OUTPUT");
  command->add_flag("--cupti", arguments.cupti, "Also record, through CUPTI, calls that pass no wrapper");
  command->prefix_command()->footer(
      "The job's command follows the options.\nExample: whyoom run -- python train.py --batch 64");
  return command;
}

CLI::App* add_report(CLI::App& app, ReportArguments& arguments) {
  CLI::App* command = app.add_subcommand("report", "Show what filled the GPU, at the failure or the peak");
  command->add_option("input", arguments.inputs, "Traces, folders of traces, or - for standard input")
      ->type_name("PATH")
      ->required();
  command->add_option("--at", arguments.at, "failure, peak, end, or a time such as 90s (default: failure, else peak)")
      ->type_name("MOMENT");
  command->add_option("--device", arguments.device, "The GPU whose holders to show")->type_name("N");
  command->add_option("--rank", arguments.rank, "The process to show")->type_name("N");
  command->add_flag("--json", arguments.json, "Print JSON");
  command->footer("Example: whyoom report whyoom-traces --at peak");
  return command;
}

int dispatch(int argc, char** argv) {
  CLI::App app("Explains why a GPU job ran out of memory.", "whyoom");
  app.set_version_flag("--version", "whyoom " WHYOOM_VERSION);
  app.require_subcommand(0, 1);
  RunArguments run_arguments;
  ReportArguments report_arguments;
  const CLI::App* run_command = add_run(app, run_arguments);
  const CLI::App* report_command = add_report(app, report_arguments);
  const CLI::App* lib_command = app.add_subcommand("lib", "Print the path of the library, for LD_PRELOAD");
  // The job's own words must not go through the parser.
  char** end = argv + argc;
  char** separator =
      argc > 1 && std::string_view(argv[1]) == "run" ? std::find(argv, end, std::string_view("--")) : end;
  try {
    app.parse(static_cast<int>(separator - argv), argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadInput;
  }
  if (run_command->parsed()) {
    run_arguments.command = run_command->remaining();
    if (separator != end)
      run_arguments.command.insert(run_arguments.command.end(), separator + run_arguments.command.empty(), end);
    return run(run_arguments);
  }
  if (report_command->parsed()) return report(report_arguments);
  if (lib_command->parsed()) return lib();
  std::cerr << app.help();
  return kBadInput;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return dispatch(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "whyoom: " << whyoom::inert(error.what()) << '\n';
    return kBadInput;
  }
}
