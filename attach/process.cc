#include "attach/process.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <sstream>

#include "trace_format/input_error.h"

namespace whyoom::attach {
namespace {

namespace fs = std::filesystem;

// The line lists the real id, then the effective one.
uint32_t effective_id(const std::string& line) {
  uint32_t id = 0;
  std::istringstream(line) >> id >> id;
  return id;
}

pid_t to_pid(const std::string& text) { return static_cast<pid_t>(std::strtol(text.c_str(), nullptr, 10)); }

std::vector<pid_t> numbered_entries(const fs::path& folder) {
  std::vector<pid_t> numbers;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    if (const pid_t number = to_pid(entry->path().filename())) numbers.push_back(number);
  }
  return numbers;
}

// Its first thread may end before the others.
bool has_ended(pid_t pid) {
  const fs::path status = fmt::format("/proc/{}/status", pid);
  const std::string state = status_field(status, "State");
  return state.empty() || (state.find_first_of("ZX") == 0 && to_pid(status_field(status, "Threads")) <= 1);
}

}  // namespace

std::string status_field(const fs::path& file, std::string_view name) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with(name) || line[name.size()] != ':') continue;
    return line.substr(std::min(line.find_first_not_of(" \t", name.size() + 1), line.size()));
  }
  return {};
}

bool has_ended_here(std::string_view host, pid_t pid) {
  char own_host[256] = {};
  gethostname(own_host, sizeof own_host - 1);
  return host == own_host && has_ended(pid);
}

Process::Process(pid_t pid) : pid_(pid) {
  pid_ = to_pid(status("Tgid"));
  uid_ = effective_id(status("Uid"));
  gid_ = effective_id(status("Gid"));
  title_ = fmt::format("{} ({})", pid_, status("Name"));
  start_time_ = start_time();
  if (pid_ == 0) {
    throw InputError(
        fmt::format("there is no process {} here. In a container, use the number that ps shows inside it", pid));
  }
  if (!alive()) throw InputError(fmt::format("process {} has ended", title_));
}

fs::path Process::proc(std::string_view entry) const { return fmt::format("/proc/{}/{}", pid_, entry); }

bool Process::shares(const fs::path& path) const {
  std::error_code ignored;
  return fs::equivalent(path, view(path), ignored);
}

std::string Process::start_time() const {
  constexpr int kFieldsAfterName = 20;
  std::string field;
  std::ifstream file(proc("stat"));
  std::getline(file, field, '\0');
  std::istringstream fields(field.substr(field.rfind(')') + 1));
  for (int index = 0; index < kFieldsAfterName; ++index) fields >> field;
  return field;
}

bool Process::alive() const { return !has_ended(pid_) && start_time() == start_time_; }

std::optional<std::vector<Mapping>> Process::mappings() const {
  std::ifstream file(proc("maps"));
  if (!file) return std::nullopt;
  std::vector<Mapping> mappings;
  for (std::string line; std::getline(file, line);) {
    Mapping& mapping = mappings.emplace_back();
    std::istringstream fields(line);
    std::string skipped;
    char dash = 0;
    fields >> std::hex >> mapping.begin >> dash >> mapping.end >> skipped >> skipped >> skipped >> skipped >> std::ws;
    std::getline(fields, mapping.path);
  }
  return mappings;
}

bool Process::has_mapped(std::string_view file_prefix) const {
  return std::ranges::any_of(mappings().value_or(std::vector<Mapping>()),
                             [&](const Mapping& mapping) { return mapping.file_name().starts_with(file_prefix); });
}

std::vector<pid_t> Process::threads() const { return numbered_entries(proc("task")); }

std::vector<Process> Process::descendants() const {
  std::multimap<pid_t, pid_t> children;
  for (const pid_t pid : numbered_entries("/proc")) {
    children.emplace(to_pid(status_field(fmt::format("/proc/{}/status", pid), "PPid")), pid);
  }
  std::vector<Process> found{*this};
  for (size_t index = 0; index < found.size(); ++index) {
    while (const auto child = children.extract(found[index].pid())) {
      try {
        found.emplace_back(child.mapped());
      } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): it has just ended
      }
    }
  }
  found.erase(found.begin());
  return found;
}

}  // namespace whyoom::attach
