#include "analyzer/symbols/packages.h"

#include <re2/re2.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

namespace whyoom {
namespace {

// `pattern` is a constant of a table, so its address identifies it.
bool matches(std::string_view text, std::string_view pattern) {
  thread_local std::unordered_map<const char*, RE2> compiled;
  const RE2& expression = compiled.try_emplace(pattern.data(), pattern, RE2::Latin1).first->second;
  return RE2::PartialMatch(text, expression);
}

void add(Meaning& sum, const Meaning& more) {
  sum = {sum.role == Role::kUnknown ? more.role : sum.role, sum.marks | more.marks};
}

Meaning meaning_of_name(std::string_view name, std::span<const NameRule> Framework::* table) {
  Meaning meaning;
  for (const Framework* framework : known_frameworks()) {
    for (const NameRule& rule : framework->*table) {
      if (matches(name, rule.pattern)) add(meaning, rule.meaning);
    }
  }
  return meaning;
}

const Framework* framework_of(std::string_view path) {
  for (const Framework* framework : known_frameworks()) {
    if (std::ranges::contains(framework->packages, path.substr(0, path.find('/')))) return framework;
  }
  return nullptr;
}

std::string with_slashes(std::string path) {
  std::ranges::replace(path, '\\', '/');
  return path;
}

// An editable install lists none of its sources, so those stay the user's.
std::set<std::string> read_records(const std::filesystem::path& folder) {
  std::set<std::string> files;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error); !error && entry != end(entry);
       entry.increment(error)) {
    if (entry->path().extension() != ".dist-info" || !is_regular_file(entry->path() / "RECORD", error)) continue;
    std::ifstream record(entry->path() / "RECORD");
    for (std::string line; std::getline(record, line);) {
      if (const size_t end = line.find(".py,"); end != std::string::npos) files.insert(line.substr(0, end + 3));
    }
  }
  return files;
}

}  // namespace

// Returns where the package's own name starts in `path`, or 0.
size_t Packages::find_installation(const std::string& path) {
  for (const std::string_view folder : {"site-packages/", "dist-packages/"}) {
    const size_t found = path.rfind(folder);
    if (found == 0 || (found != std::string::npos && path[found - 1] == '/')) return found + folder.size();
  }
  for (const trace::Framework& framework : catalog_->frameworks) {
    const std::string directory = with_slashes(framework.directory());
    const size_t start = directory.rfind('/') + 1;
    if (start != 0 && path.starts_with(directory.substr(0, start)) && framework_of(path.substr(start))) return start;
  }
  for (size_t slash = path.rfind('/'); slash != 0 && slash != std::string::npos; slash = path.rfind('/', slash - 1)) {
    const std::string package = path.substr(0, path.find('/', slash + 1));
    if (catalog_->installed.contains(package)) return slash + 1;
    if (!reads_disk_ || !path.starts_with('/')) continue;
    const auto [records, is_new] = records_.try_emplace(path.substr(0, slash));
    if (is_new) records->second = read_records(records->first);
    if (!records->second.contains(path.substr(slash + 1))) continue;
    found_on_disk_.insert(package);
    return slash + 1;
  }
  return 0;
}

Packages::File Packages::classify(const std::string& path) {
  File file;
  std::string module;
  static const RE2 in_standard_library(
      R"((?:/lib(?:64)?/python3[.\d]*t?|(?i:python[._\d-]*(?:/[.\d]+/x64)?|conda\d?|envs/[^/]+)/(?i:lib))/(.*))",
      RE2::Latin1);
  if (const size_t start = find_installation(path)) {
    file = {Owner::kPackage, path.substr(start)};
  } else if (RE2::PartialMatch(path, in_standard_library, &module)) {
    file = {Owner::kStandard, module};
  } else if (path.starts_with('<') ? !matches(path, "^<(string|stdin|i?python-input)") : is_foreign_file(path)) {
    file.owner = Owner::kStandard;
  } else if (matches(path, "/bin/[^/]*$") && !path.ends_with(".py")) {
    file.owner = Owner::kPackage;  // a console script
  }
  for (const trace::Framework& framework : catalog_->frameworks) {
    if (!framework.directory().empty() && path.starts_with(with_slashes(framework.directory()) + "/"))
      file.owner = Owner::kFramework;
  }
  file.framework = framework_of(file.path);
  return file;
}

Packages::File& Packages::operator[](std::string_view file) {
  if (std::exchange(frameworks_seen_, catalog_->frameworks.size()) != catalog_->frameworks.size()) files_.clear();
  const auto known = files_.find(file);
  if (known != files_.end()) return known->second;
  return files_.emplace(file, classify(with_slashes(std::string(file)))).first->second;
}

Meaning Packages::meaning(std::string_view path, std::string_view function) {
  File& file = (*this)[path];
  if (file.framework == nullptr) return {};
  if (const auto known = file.functions.find(function); known != file.functions.end()) return known->second;
  Meaning meaning;
  for (const FrameRule& rule : file.framework->frames) {
    if (file.path.contains(rule.file) && (rule.function.empty() || matches(function, rule.function)))
      add(meaning, rule.meaning);
  }
  return file.functions[std::string(function)] = meaning;
}

uint32_t Packages::marks(const Attribution& where) {
  uint32_t marks = meaning_of_op(where.op).marks;
  for (const Frame& frame : where.stack) {
    if (frame.is_python()) {
      marks |= meaning(frame.file, frame.function).marks;
    } else if (!frame.users) {
      marks |= meaning_of_name(frame.function, &Framework::native_functions).marks;
    }
  }
  return marks;
}

Meaning meaning_of_op(std::string_view op) { return meaning_of_name(op, &Framework::ops); }

bool is_foreign_file(std::string_view file) {
  return !file.empty() && std::ranges::any_of(known_frameworks(), [&](const Framework* framework) {
    return !framework->foreign_files.empty() && matches(file, framework->foreign_files);
  });
}

}  // namespace whyoom
