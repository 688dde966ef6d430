// Another process, as /proc shows it.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace whyoom::attach {

struct Mapping {
  uint64_t begin = 0;
  uint64_t end = 0;
  std::string path;

  bool contains(uint64_t address) const { return address >= begin && address < end; }
  std::string file_name() const { return path.substr(path.rfind('/') + 1); }
};

// The value of one line of a file like /proc/PID/status. Empty if there is none.
std::string status_field(const std::filesystem::path& file, std::string_view name);

// False for a process of another host. A zombie has ended.
bool has_ended_here(std::string_view host, pid_t pid);

class Process {
 public:
  // A thread's id stands for its process. Throws InputError if there is none.
  explicit Process(pid_t pid);

  pid_t pid() const { return pid_; }
  uid_t uid() const { return uid_; }
  gid_t gid() const { return gid_; }
  // "1234 (python)"
  const std::string& title() const { return title_; }
  std::filesystem::path proc(std::string_view entry) const;
  // Where this process's absolute `path` is for us, which differs if it runs in a container.
  std::filesystem::path view(const std::filesystem::path& path) const { return proc("root") / path.relative_path(); }
  // Whether `path` is the same file for both.
  bool shares(const std::filesystem::path& path) const;
  // The plainest path by which we get there.
  std::filesystem::path reach(const std::filesystem::path& path) const { return shares(path) ? path : view(path); }
  std::string status(std::string_view name) const { return status_field(proc("status"), name); }

  // False too once its id has gone to another.
  bool alive() const;
  bool suspended() const { return status("State").starts_with('T'); }
  // Nothing if we may not look.
  std::optional<std::vector<Mapping>> mappings() const;
  bool has_mapped(std::string_view file_prefix) const;
  std::vector<pid_t> threads() const;
  std::vector<Process> descendants() const;

 private:
  std::string start_time() const;

  pid_t pid_;
  uid_t uid_ = 0;
  gid_t gid_ = 0;
  std::string title_;
  std::string start_time_;
};

}  // namespace whyoom::attach
