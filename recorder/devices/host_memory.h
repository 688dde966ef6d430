// The machine's RAM and this process's limits on it. Pinned memory, and all of an integrated GPU's, comes from there.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace whyoom::recorder {

// trace.proto describes the fields.
struct HostMemory {
  std::optional<uint64_t> total_bytes;
  std::optional<uint64_t> available_bytes;
  std::optional<uint64_t> cgroup_limit;  // the lowest among the process's cgroup and its ancestors
  std::optional<uint64_t> cgroup_usage;  // of that cgroup, less the file cache that the kernel would drop first
  std::optional<uint64_t> lock_limit;
};

// `root` holds proc/ and sys/.
HostMemory read_host_memory(const std::filesystem::path& root = "/");

}  // namespace whyoom::recorder
