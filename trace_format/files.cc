#include "trace_format/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <system_error>

namespace whyoom {
namespace {

namespace fs = std::filesystem;

// A write leaves as much of the disk free as its file then holds, within these bounds.
constexpr uint64_t kLeastLeftFree = 1 << 20;
constexpr uint64_t kMostLeftFree = 64 << 20;

Descriptor open_file(const fs::path& path, int flags) {
  return Descriptor(open(path.c_str(), flags | O_CLOEXEC, 0600));
}

}  // namespace

void fail_to_write(int error, const fs::path& path) {
  throw std::system_error(error, std::generic_category(), "cannot write " + path.string());
}

bool within_size_limit(uint64_t bytes) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) != 0 || bytes <= limit.rlim_cur;
}

uint64_t free_disk_bytes(const fs::path& path) {
  constexpr uint64_t kUnlimited = uint64_t{1} << 62;
  struct statvfs disk{};
  return statvfs(path.c_str(), &disk) == 0 && disk.f_blocks != 0 ? disk.f_bavail * disk.f_frsize : kUnlimited;
}

bool create_file(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (error) fail_to_write(error.value(), path.parent_path());
  if (const Descriptor file = open_file(path, O_WRONLY | O_CREAT | O_EXCL); file) return true;
  if (errno != EEXIST) fail_to_write(errno, path.parent_path());
  return false;
}

void write_end_of_file(const fs::path& path, uint64_t offset, std::string_view bytes) {
  const Descriptor file = open_file(path, O_WRONLY | O_APPEND);
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) fail_to_write(errno, path);
  const uint64_t size = status.st_size;
  const uint64_t end = offset + bytes.size();
  if (size < offset) fail_to_write(ENOENT, path);
  if (!within_size_limit(end)) fail_to_write(EFBIG, path);
  if (size > offset && ftruncate(file.get(), static_cast<off_t>(offset)) != 0) fail_to_write(errno, path);
  if (free_disk_bytes(path) < bytes.size() + std::clamp(end, kLeastLeftFree, kMostLeftFree))
    fail_to_write(ENOSPC, path);
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(file.get(), bytes.data(), bytes.size()));
    if (written < 0) fail_to_write(errno, path);
    bytes.remove_prefix(written);
  }
}

std::string read_from_file(const fs::path& path, uint64_t offset, size_t size) {
  const Descriptor file = open_file(path, O_RDONLY);
  if (!file) fail_to_write(errno, path);
  std::string bytes(size, 0);
  size_t filled = 0;
  for (ssize_t count = 1; count != 0 && filled < size; filled += count) {
    count = TEMP_FAILURE_RETRY(pread(file.get(), &bytes[filled], size - filled, static_cast<off_t>(offset + filled)));
    if (count < 0) fail_to_write(errno, path);
  }
  bytes.resize(filled);
  return bytes;
}

// Some network file systems have no locks. The trace is then finished without one.
std::optional<Descriptor> lock_trace(const fs::path& path, bool wait) {
  Descriptor file = open_file(path, O_WRONLY | O_APPEND | O_NONBLOCK);
  if (flock(file.get(), LOCK_EX | (wait ? 0 : LOCK_NB)) != 0 && errno == EWOULDBLOCK) return std::nullopt;
  return file;
}

}  // namespace whyoom
