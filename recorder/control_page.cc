#include "recorder/control_page.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <csignal>
#include <random>

#include "recorder/files.h"

namespace whyoom::recorder {
namespace {

namespace fs = std::filesystem;

constinit const fs::path* page_path = nullptr;

// A process id means something only inside its namespace.
std::string with_namespace(std::string_view prefix) {
  struct stat pids{};
  stat("/proc/self/ns/pid", &pids);
  return std::string(prefix) + std::to_string(pids.st_ino) + ".";
}

void remove_leftovers(const fs::path& page) {
  struct stat file{};
  if (lstat(page.c_str(), &file) != 0 || file.st_uid != geteuid() || !S_ISREG(file.st_mode)) return;
  // A trace that was open still needs its journal.
  if (file.st_size == sizeof(ControlPage)) {
    const std::string bytes = read_from_trace(page, 0, sizeof(ControlPage));
    const auto& left = *reinterpret_cast<const ControlPage*>(bytes.data());
    if (bytes.size() == sizeof left && left.status == ControlPage::kWaiting) unlink(left.journal.get().c_str());
  }
  unlink(page.c_str());
}

void remove_pages_of_the_dead(const fs::path& folder) try {
  const std::string prefix = with_namespace(kControlPrefix);
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(prefix)) continue;
    const auto pid = static_cast<pid_t>(std::strtol(&name[prefix.size()], nullptr, 10));
    // One with our own id is from before an exec.
    if (pid == getpid() || (pid > 0 && kill(pid, 0) != 0 && errno == ESRCH)) remove_leftovers(entry.path());
  }
} catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): another job is doing the same
}

ControlPage* map_page(const fs::path& path) {
  void* memory = map_new_file(path, sizeof(ControlPage));
  if (memory != nullptr) madvise(memory, sizeof(ControlPage), MADV_DONTFORK);
  return static_cast<ControlPage*>(memory);
}

}  // namespace

std::string private_name(std::string_view prefix) {
  return with_namespace(prefix) + std::to_string(getpid()) + "." + std::to_string(std::random_device()());
}

ControlPage* make_control_page() {
  std::error_code ignored;
  for (const fs::path& folder : {fs::path("/dev/shm"), fs::absolute(fs::temp_directory_path(ignored), ignored)}) {
    remove_pages_of_the_dead(folder);
    const fs::path path = folder / private_name(kControlPrefix);
    if (ControlPage* page = map_page(path)) {
      page_path = new fs::path(path);
      return page;
    }
  }
  return nullptr;
}

void renew_control_page(ControlPage* page) {
  ControlPage* fresh = access(page_path->c_str(), F_OK) != 0 ? map_page(*page_path) : nullptr;
  if (fresh == nullptr) return;
  std::memcpy(static_cast<void*>(fresh), page, sizeof *page);
  mremap(fresh, sizeof *page, sizeof *page, MREMAP_MAYMOVE | MREMAP_FIXED, page);
}

void remove_control_page() {
  if (page_path != nullptr) unlink(page_path->c_str());
}

}  // namespace whyoom::recorder
