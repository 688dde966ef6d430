#include "recorder/devices/host_memory.h"

#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <string>

namespace whyoom::recorder {
namespace {

namespace fs = std::filesystem;

struct CgroupFiles {
  const char* mount;
  const char* limit;
  const char* usage;
  const char* idle_cache;  // a key of memory.stat
};
constexpr CgroupFiles kCgroupV1{"sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
                                "total_inactive_file"};
constexpr CgroupFiles kCgroupV2{"sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"};
constexpr uint64_t kUnlimited = uint64_t{1} << 62;  // version 1 has no word for it, and gives a huge number

// The number that follows the word `key`, or else starts the file.
std::optional<uint64_t> read_number(const fs::path& path, std::string_view key = {}) {
  std::ifstream file(path);
  for (std::string word; word != key && file >> word;) {
  }
  uint64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

std::optional<uint64_t> read_kibibytes(const fs::path& path, std::string_view key) {
  const std::optional<uint64_t> number = read_number(path, key);
  return number ? std::optional(*number * 1024) : std::nullopt;
}

// In a container the mount may start at the process's own cgroup, so the deeper folders need not exist.
void read_cgroup(const fs::path& root, const CgroupFiles& files, fs::path group, HostMemory& memory) {
  for (bool top = false; !top; group = group.parent_path()) {
    top = group.empty();
    const fs::path folder = root / files.mount / group;
    const std::optional<uint64_t> limit = read_number(folder / files.limit);
    if (!limit || *limit >= memory.cgroup_limit.value_or(kUnlimited)) continue;
    memory.cgroup_limit = limit;
    memory.cgroup_usage = read_number(folder / files.usage);
    const uint64_t idle_cache = read_number(folder / "memory.stat", files.idle_cache).value_or(0);
    if (memory.cgroup_usage) *memory.cgroup_usage -= std::min(*memory.cgroup_usage, idle_cache);
  }
}

}  // namespace

HostMemory read_host_memory(const fs::path& root) {
  HostMemory memory;
  memory.total_bytes = read_kibibytes(root / "proc/meminfo", "MemTotal:");
  memory.available_bytes = read_kibibytes(root / "proc/meminfo", "MemAvailable:");

  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, path;
       std::getline(groups, id, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",memory,") == std::string::npos) continue;
    read_cgroup(root, controllers.empty() ? kCgroupV2 : kCgroupV1, fs::path(path).relative_path(), memory);
  }

  rlimit lock{};
  if (getrlimit(RLIMIT_MEMLOCK, &lock) == 0 && lock.rlim_cur != RLIM_INFINITY) memory.lock_limit = lock.rlim_cur;
  return memory;
}

}  // namespace whyoom::recorder
