#pragma once

#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>

namespace whyoom {

// Whether a folder may hold a control page.
// Elsewhere a page fault can wait on a server, or raise SIGBUS because copy-on-write found no room.
inline bool safe_to_map(const std::filesystem::path& directory) {
  constexpr uint32_t kExt = 0xef53, kXfs = 0x58465342, kTmpfs = 0x01021994, kOverlay = 0x794c7630;
  struct statfs system{};
  return statfs(directory.c_str(), &system) == 0 &&
         std::ranges::count(std::array{kExt, kXfs, kTmpfs, kOverlay}, static_cast<uint32_t>(system.f_type)) != 0;
}

}  // namespace whyoom
