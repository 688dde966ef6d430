#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "cli/command.h"
#include "cli/output.h"

namespace whyoom::cli {
namespace {

std::vector<std::string> flags_of(const Option& option) {
  std::vector<std::string> flags;
  for (const auto name : std::views::split(option.names, ',')) {
    if (name.front() == '-') flags.emplace_back(name.begin(), name.end());
  }
  return flags;
}

std::vector<std::string> values_of(const Option& option) {
  return option.value == "MOMENT" ? std::vector<std::string>{"failure", "peak", "end"} : option.choices;
}

// Where nothing is offered, the shell falls back on file names.
std::string bash_script() {
  std::vector<std::string> commands;
  std::string value_cases;
  std::string word_cases;
  for (const auto& command : all_commands()) {
    const Usage usage = command->usage();
    commands.push_back(usage.name);
    std::vector<std::string> flags{"--help"};
    for (const Option& option : usage.options) {
      const std::string values = fmt::format("{}", fmt::join(values_of(option), " "));
      if (flags_of(option).empty() && !values.empty())
        word_cases += fmt::format("    {0}:{0}:[!-]*|{0}:{0}:) words='{1}' ;;\n", usage.name, values);
      for (const std::string& flag : flags_of(option)) {
        flags.push_back(flag);
        if (!option.value.empty()) value_cases += fmt::format("    {}:{}:*) words='{}' ;;\n", usage.name, flag, values);
      }
    }
    word_cases += fmt::format("    {}:*:-*) words='{}' ;;\n", usage.name, fmt::join(flags, " "));
  }
  return fmt::format(R"(_whyoom() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} words=
  case ${{COMP_WORDS[1]}}:${{COMP_WORDS[COMP_CWORD - 1]}}:$word in
{}{}  esac
  ((COMP_CWORD == 1)) && words='{} --help --version'
  COMPREPLY=($(compgen -W "$words" -- "$word"))
}}
complete -o default -F _whyoom whyoom
)",
                     value_cases, word_cases, fmt::join(commands, " "));
}

std::string fish_text(const std::string& text) {
  std::string quoted = "'";
  for (const char letter : text) quoted += letter == '\'' ? std::string("\\'") : std::string(1, letter);
  return quoted + "'";
}

std::string fish_script() {
  std::string script;
  for (const auto& command : all_commands()) {
    const Usage usage = command->usage();
    script += fmt::format("complete -c whyoom -f -n __fish_use_subcommand -a {} -d {}\n", usage.name,
                          fish_text(usage.summary));
    for (const Option& option : usage.options) {
      std::string rule;
      for (const std::string& flag : flags_of(option))
        rule += flag[1] == '-' ? " -l " + flag.substr(2) : " -s " + flag.substr(1);
      if (!rule.empty() && !option.value.empty()) rule += " -r";
      if (!values_of(option).empty()) rule += fmt::format(" -f -a '{}'", fmt::join(values_of(option), " "));
      if (rule.empty()) continue;
      script += fmt::format("complete -c whyoom -n '__fish_seen_subcommand_from {}'{} -d {}\n", usage.name, rule,
                            fish_text(option.help));
    }
  }
  return script;
}

class Completion : public Command {
 public:
  Usage usage() override {
    return {"completion",
            "Print a script that completes whyoom's commands and options",
            {{"shell", &shell_, "SHELL", "The shell", true, {"bash", "zsh", "fish"}}},
            {"source <(whyoom completion bash)", "whyoom completion fish | source"}};
  }

  int run() override {
    constexpr char kZshAsBash[] =
        "(( $+functions[compdef] )) || { autoload -U compinit && compinit }\nautoload -U bashcompinit && "
        "bashcompinit\n";
    print(shell_ == "fish" ? fish_script() : (shell_ == "zsh" ? kZshAsBash : "") + bash_script());
    return 0;
  }

 private:
  std::string shell_;
};

const Registered<Completion> completion_registration;

}  // namespace
}  // namespace whyoom::cli
