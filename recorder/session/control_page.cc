#include "recorder/session/control_page.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include <csignal>
#include <random>

#include "trace_format/files.h"
#include "trace_format/mappable.h"

namespace whyoom::recorder {
namespace {

namespace fs = std::filesystem;

// A process id means something only inside its namespace.
std::string page_prefix() {
  struct stat pids{};
  stat("/proc/self/ns/pid", &pids);
  return std::string(kControlPrefix) + std::to_string(pids.st_ino) + ".";
}

void remove_pages_of_the_dead(const fs::path& folder) try {
  const std::string prefix = page_prefix();
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(prefix)) continue;
    const auto pid = static_cast<pid_t>(std::strtol(&name[prefix.size()], nullptr, 10));
    // One with our own id is from before an exec.
    if (pid == getpid() || (pid > 0 && kill(pid, 0) != 0 && errno == ESRCH)) unlink(entry.path().c_str());
  }
} catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): another job is doing the same
}

// Zeroed, and with its blocks reserved. Null if that cannot be had.
ControlPage* map_page(const fs::path& path) {
  if (!within_size_limit(sizeof(ControlPage)) || !safe_to_map(path.parent_path())) return nullptr;
  const Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file) return nullptr;
  void* memory = posix_fallocate(file.get(), 0, sizeof(ControlPage)) == 0
                     ? mmap(nullptr, sizeof(ControlPage), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0)
                     : MAP_FAILED;
  if (memory == MAP_FAILED) {
    unlink(path.c_str());
    return nullptr;
  }
  madvise(memory, sizeof(ControlPage), MADV_DONTFORK);
  return static_cast<ControlPage*>(memory);
}

// Copies the bytes from offset `begin` up to `end`. Returns false if the file no longer has them.
bool copy_fields(ControlPage& to, const ControlPage& from, size_t begin, size_t end) {
  const iovec target{reinterpret_cast<char*>(&to) + begin, end - begin};
  const iovec source{const_cast<char*>(reinterpret_cast<const char*>(&from)) + begin, end - begin};
  const ssize_t copied = process_vm_readv(getpid(), &target, 1, &source, 1, 0);
  if (copied >= 0 || errno == EFAULT) return copied == static_cast<ssize_t>(end - begin);
  std::memcpy(target.iov_base, source.iov_base, end - begin);  // a sandbox forbids the call
  return true;
}

constexpr size_t kStatusAt = offsetof(ControlPage, status);
constexpr size_t kTextsAt = offsetof(ControlPage, journal_key);
constexpr size_t kAskedAt = offsetof(ControlPage, asked);
constexpr size_t kRequestAt = offsetof(ControlPage, request);

// The words that a command waits for follow the texts that they announce, and the magic comes last.
void publish(ControlPage& shared, const ControlPage& own) {
  copy_fields(shared, own, kTextsAt, kAskedAt);
  copy_fields(shared, own, kStatusAt, kTextsAt);
  copy_fields(shared, own, 0, kStatusAt);
  shared.status.wake();
  shared.answered.wake();
}

}  // namespace

JobControl* JobControl::make() {
  const std::string name = page_prefix() + std::to_string(getpid()) + "." + std::to_string(std::random_device()());
  std::error_code ignored;
  for (const fs::path& folder : {fs::path("/dev/shm"), fs::absolute(fs::temp_directory_path(ignored), ignored)}) {
    remove_pages_of_the_dead(folder);
    if (ControlPage* page = map_page(folder / name)) return new JobControl(folder / name, page);
  }
  return nullptr;
}

void JobControl::update(const std::function<void(ControlPage&)>& change) {
  const std::lock_guard lock(mutex_);
  change(own_);
  publish(*shared_, own_);
}

const ControlPage& JobControl::fetch() {
  copy_fields(own_, *shared_, kAskedAt, kRequestAt);
  if (own_.asked != own_.answered && !copy_fields(own_, *shared_, kRequestAt, sizeof own_)) {
    own_.asked.store(own_.answered);
  }
  return own_;
}

void JobControl::renew() {
  struct stat file{};
  if (stat(path_.c_str(), &file) == 0 && file.st_size == sizeof own_) return;
  remove();
  ControlPage* fresh = map_page(path_);
  if (fresh == nullptr) return;
  const std::lock_guard lock(mutex_);
  copy_fields(*fresh, own_, kAskedAt, sizeof own_);
  publish(*fresh, own_);
  mremap(fresh, sizeof own_, sizeof own_, MREMAP_MAYMOVE | MREMAP_FIXED, shared_);
}

}  // namespace whyoom::recorder
