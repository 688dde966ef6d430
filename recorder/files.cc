#include "recorder/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>

#include "trace_format/chunk_writer.h"
#include "trace_format/journal.h"
#include "trace_format/mappable.h"

namespace whyoom::recorder {
namespace {

namespace fs = std::filesystem;

class Descriptor {
 public:
  Descriptor(const fs::path& path, int flags) : number_(open(path.c_str(), flags | O_CLOEXEC, 0600)) {}
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  int get() const { return number_; }

 private:
  int number_;
};

[[noreturn]] void fail(int error, const fs::path& path) {
  throw std::system_error(error, std::generic_category(), "cannot write " + path.string());
}

// Writing past the limit would end the job with SIGXFSZ.
bool within_size_limit(uint64_t bytes) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) != 0 || bytes <= limit.rlim_cur;
}

}  // namespace

fs::path create_trace(const fs::path& directory, const std::string& stem) {
  std::error_code error;
  fs::create_directories(directory, error);
  if (error) fail(error.value(), directory);
  for (int twin = 0;; ++twin) {
    fs::path path = directory / (stem + (twin == 0 ? "" : "." + std::to_string(twin)) + kTraceSuffix);
    if (const Descriptor file(path, O_WRONLY | O_CREAT | O_EXCL); file.get() >= 0) return path;
    if (errno != EEXIST) fail(errno, directory);
  }
}

void append_to_trace(const fs::path& path, std::string_view bytes) {
  const Descriptor file(path, O_WRONLY | O_APPEND);
  struct stat status{};
  if (file.get() < 0 || fstat(file.get(), &status) != 0) fail(errno, path);
  if (!within_size_limit(status.st_size + bytes.size())) fail(EFBIG, path);
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(file.get(), bytes.data(), bytes.size()));
    if (written < 0) fail(errno, path);
    bytes.remove_prefix(written);
  }
}

std::string read_from_trace(const fs::path& path, uint64_t offset, size_t size) {
  const Descriptor file(path, O_RDONLY);
  if (file.get() < 0) fail(errno, path);
  std::string bytes(size, 0);
  size_t filled = 0;
  for (ssize_t count = 1; count != 0 && filled < size; filled += count) {
    count = TEMP_FAILURE_RETRY(pread(file.get(), &bytes[filled], size - filled, static_cast<off_t>(offset + filled)));
    if (count < 0) fail(errno, path);
  }
  bytes.resize(filled);
  return bytes;
}

void create_empty(const fs::path& path) {
  unlink(path.c_str());
  if (const Descriptor file(path, O_WRONLY | O_CREAT | O_EXCL); file.get() < 0) fail(errno, path);
}

void* map_new_file(const fs::path& path, size_t bytes) {
  if (!within_size_limit(bytes) || !safe_to_map(path.parent_path())) return nullptr;
  const Descriptor file(path, O_RDWR | O_CREAT | O_EXCL);
  if (file.get() < 0) return nullptr;
  void* memory = posix_fallocate(file.get(), 0, static_cast<off_t>(bytes)) == 0
                     ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0)
                     : MAP_FAILED;
  if (memory != MAP_FAILED) return memory;
  unlink(path.c_str());
  return nullptr;
}

JournalMapping map_journal(const fs::path& trace, size_t bytes) {
  const std::string name = trace.filename().string() + kJournalSuffix;
  std::error_code ignored;
  for (const fs::path& directory : {trace.parent_path(), fs::temp_directory_path(ignored), fs::path("/dev/shm")}) {
    if (void* memory = map_new_file(directory / name, bytes)) return {directory / name, memory};
  }
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  return {{}, memory};
}

}  // namespace whyoom::recorder
