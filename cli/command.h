// How a command describes itself. Parsing, --help and shell completions all work from this.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace whyoom::cli {

struct Option {
  using Target =
      std::variant<bool*, std::string*, std::vector<std::string>*, std::optional<int>*, std::optional<uint32_t>*>;

  std::string names;  // "-o,--output", or a word for a positional argument
  Target target;
  std::string value;  // what --help calls it: PATH, FILE, DIR, SIZE, N, ...
  std::string help;
  bool required = false;
  std::vector<std::string> choices = {};
  std::string environment = {};
};

struct Usage {
  std::string name;
  std::string summary;
  std::vector<Option> options;
  std::vector<std::string> examples;
  std::vector<std::string>* job = nullptr;  // takes the words after the options, unparsed
};

class Command {
 public:
  virtual ~Command() = default;
  // The options point into this object.
  virtual Usage usage() = 0;
  // Returns the exit status, and throws InputError for bad input.
  virtual int run() = 0;
};

// In the order of --help.
std::vector<std::unique_ptr<Command>>& all_commands();

// A command's file ends with one of these.
template <class SomeCommand>
struct Registered {
  Registered() { all_commands().push_back(std::make_unique<SomeCommand>()); }
};

}  // namespace whyoom::cli
