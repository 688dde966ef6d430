#pragma once

#include <filesystem>
#include <fstream>
#include <vector>

namespace whyoom::cli {

struct OutputKind {
  const char* name;                           // "a page"
  const char* suffix;                         // one that no input has, or null
  bool (*starts_as)(std::string_view start);  // whether a file that starts so is one that whyoom wrote
};
extern const OutputKind kPageOutput;

// A file that appears whole or not at all, with mode 0600. "-" is standard output. Trouble throws InputError.
class OutputFile {
 public:
  // Replaces only an empty file or an earlier output of its kind: after an option, a wildcard's first match is the
  // output.
  OutputFile(const std::filesystem::path& path, const OutputKind& kind,
             const std::vector<std::filesystem::path>& inputs);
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
