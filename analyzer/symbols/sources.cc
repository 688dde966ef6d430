#include "analyzer/symbols/sources.h"

#include <sys/stat.h>

#include <filesystem>
#include <fstream>

namespace whyoom {
namespace {

constexpr off_t kLargestFile = 16 << 20;
constexpr size_t kLongestLine = 400;

uint64_t modified_unix_us(const struct stat& file) {
  return file.st_mtim.tv_sec * uint64_t{1'000'000} + file.st_mtim.tv_nsec / 1000;
}

std::string trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\f";
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return std::string(text.substr(first, std::min(text.find_last_not_of(kSpace) - first + 1, kLongestLine)));
}

}  // namespace

std::string Sources::line(const Frame& frame) {
  if (const auto stored = catalog_.source_lines.find({frame.file, frame.line}); stored != catalog_.source_lines.end()) {
    return stored->second;
  }
  if (frame.file.empty() || frame.line == 0) return {};
  const auto [entry, added] = files_.try_emplace(frame.file);
  if (added) entry->second = read_lines(frame);
  return frame.line <= entry->second.size() ? entry->second[frame.line - 1] : "";
}

std::vector<std::string> Sources::read_lines(const Frame& frame) const {
  const std::filesystem::path path = std::filesystem::path(catalog_.process.directory()) / frame.file;
  struct stat source{};
  struct stat binary{};
  if (stat(path.c_str(), &source) != 0 || !S_ISREG(source.st_mode) || source.st_size > kLargestFile) return {};
  if (modified_unix_us(source) > catalog_.process.launch_unix_us()) return {};
  if (!frame.is_python() &&
      (stat(frame.module.c_str(), &binary) != 0 || modified_unix_us(source) > modified_unix_us(binary))) {
    return {};
  }
  std::vector<std::string> lines;
  std::ifstream file(path);
  for (std::string text; std::getline(file, text);) lines.push_back(trim(text));
  return lines;
}

}  // namespace whyoom
