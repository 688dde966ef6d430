// Each command returns the exit status, and throws InputError for bad input.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace whyoom::cli {

struct RunArguments {
  std::filesystem::path output = "whyoom-traces";
  bool cupti = false;
  std::vector<std::string> command;
};
int run(const RunArguments& arguments);

struct ReportArguments {
  std::vector<std::string> inputs;
  std::string at;
  std::optional<int> device;
  std::optional<uint32_t> rank;
  bool json = false;
};
int report(const ReportArguments& arguments);

int lib();
std::filesystem::path library_path();

}  // namespace whyoom::cli
