#include "analyzer/symbols/sources.h"

#include <sys/stat.h>

#include <filesystem>
#include <fstream>
#include "trace_format/secrets.h"

namespace whyoom {
namespace {

constexpr off_t kLargestFile = 16 << 20;
constexpr size_t kLongestLine = 400;

uint64_t unix_us(const timespec& time) { return time.tv_sec * uint64_t{1'000'000} + time.tv_nsec / 1000; }

// `cp -p`, rsync and tar set a file's modification time back, but nothing can set its change time. A folder or link on
// the way may have been swapped too. Adding a file to a folder sets both of its times; renaming the folder sets one.
bool changed_since(const std::filesystem::path& file, uint64_t time) {
  std::error_code error;
  for (const std::filesystem::path& whole : {file, canonical(file, error)}) {
    for (std::filesystem::path path = whole; path.has_relative_path(); path = path.parent_path()) {
      struct stat status{};
      if (lstat(path.c_str(), &status) != 0) return true;
      const bool only_filled = S_ISDIR(status.st_mode) && unix_us(status.st_ctim) == unix_us(status.st_mtim);
      if (unix_us(status.st_ctim) > time && !only_filled) return true;
    }
  }
  return false;
}

std::string trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\f";
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return std::string(text.substr(first, text.find_last_not_of(kSpace) - first + 1));
}

}  // namespace

std::string Sources::line(const Frame& frame) {
  if (const auto stored = catalog_.source_lines.find({frame.file, frame.line}); stored != catalog_.source_lines.end()) {
    return stored->second;
  }
  if (frame.file.empty() || frame.line == 0) return {};
  const auto [entry, added] = files_.try_emplace(frame.file);
  if (added) entry->second = read_lines(frame);
  if (frame.line > entry->second.size()) return {};
  // A secret that starts within the part shown is masked whole, before the line is cut.
  return mask_source(std::string_view(entry->second[frame.line - 1]).substr(0, 4 * kLongestLine))
      .substr(0, kLongestLine);
}

std::vector<std::string> Sources::read_lines(const Frame& frame) const {
  const std::filesystem::path path = std::filesystem::path(catalog_.process.directory()) / frame.file;
  struct stat source{};
  struct stat binary{};
  if (stat(path.c_str(), &source) != 0 || !S_ISREG(source.st_mode) || source.st_size > kLargestFile) return {};
  if (changed_since(path, catalog_.process.launch_unix_us())) return {};
  if (!frame.is_python() &&
      (stat(frame.module.c_str(), &binary) != 0 || unix_us(source.st_mtim) > unix_us(binary.st_mtim))) {
    return {};
  }
  std::vector<std::string> lines;
  std::ifstream file(path);
  for (std::string text; std::getline(file, text);) lines.push_back(trim(text));
  return lines;
}

}  // namespace whyoom
