#pragma once

#include <filesystem>
#include <fstream>
#include <vector>

namespace whyoom::cli {

// A file that appears whole or not at all, with mode 0600. "-" is standard output. Trouble throws InputError.
class OutputFile {
 public:
  // Refuses to replace one of `inputs`, or any trace.
  OutputFile(const std::filesystem::path& path, const std::vector<std::filesystem::path>& inputs);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  std::ostream& stream();
  void commit();

 private:
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  std::string draft_;  // empty where the output is a pipe or a device
  std::filesystem::path target_;
  std::ofstream file_;
};

}  // namespace whyoom::cli
