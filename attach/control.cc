#include "attach/control.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <thread>

#include "attach/permission.h"
#include "trace_format/input_error.h"

// The wheel is built with headers that are older than these.
#ifndef F_OFD_GETLK
#define F_OFD_GETLK 36
#define F_OFD_SETLK 37
#endif

namespace whyoom::attach {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kAnswerPatience = 60s;
// A job replaces a page that something has deleted, as systemd does at a logout.
constexpr auto kRenewalPatience = 3s;

// Locks on single bytes of the file, which go with the command however it ends.
enum class Lock : uint8_t { kRequest, kAttendance };

struct flock describe_lock(Lock lock, short type) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(lock), .l_len = 1};
}

bool set_lock(const Descriptor& file, Lock lock, short type) {
  struct flock description = describe_lock(lock, type);
  return fcntl(file.get(), F_OFD_SETLK, &description) == 0;
}

}  // namespace

std::optional<Control> Control::open(const Process& job) {
  for (const auto deadline = Clock::now() + kRenewalPatience;; std::this_thread::sleep_for(20ms)) {
    const std::optional<std::vector<Mapping>> mappings = job.mappings();
    if (!mappings) throw InputError(job.alive() ? explain_refusal(job) : "it has ended");
    bool has_page = false;
    for (const Mapping& mapping : *mappings) {
      if (!mapping.file_name().starts_with(kControlPrefix)) continue;
      has_page = true;
      Descriptor file(::open(job.view(mapping.path).c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
      struct stat status{};
      if (!file || fstat(file.get(), &status) != 0 || status.st_uid != job.uid()) continue;
      if (status.st_size != sizeof(ControlPage)) continue;
      Control control(job, std::move(file));
      if (control.page_->magic == kControlMagic) return control;
    }
    if (!has_page) return std::nullopt;
    if (Clock::now() > deadline) throw InputError("its control page was deleted, or is another user's or version's");
  }
}

Control::Control(Process job, Descriptor file) : job_(std::move(job)), file_(std::move(file)) {
  void* memory = mmap(nullptr, sizeof(ControlPage), PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
  if (memory == MAP_FAILED) throw InputError("its control page cannot be mapped");
  page_ = {static_cast<ControlPage*>(memory), [](ControlPage* page) { munmap(page, sizeof *page); }};
}

bool Control::in_use() const {
  if (status() == ControlPage::kExited || !job_.alive()) return false;
  return job_.has_mapped(kControlPrefix) || !job_.mappings();
}

void Control::follow_renewal() {
  struct stat file{};
  if (fstat(file_.get(), &file) != 0 || (file.st_nlink != 0 && file.st_size == sizeof(ControlPage))) return;
  if (!job_.alive()) return;
  if (std::optional<Control> renewed = open(job_)) *this = std::move(*renewed);
  set_lock(file_, Lock::kAttendance, F_RDLCK);
}

void Control::wait_for_answer() const {
  const auto deadline = Clock::now() + kAnswerPatience;
  for (uint32_t answered = 0; (answered = page_->answered) != page_->asked;) {
    page_->answered.wait_while(answered, 100ms);
    if (page_->answered != answered) continue;
    if (status() == ControlPage::kStopped) throw InputError("whyoom has stopped in it: " + problem());
    if (!in_use()) throw InputError("it has ended");
    if (job_.suspended()) throw InputError("it is suspended, and will answer when it is resumed");
    if (Clock::now() > deadline) throw InputError("it does not answer");
  }
}

template <class Fill>
fs::path Control::request(ControlPage::Request request, const Fill& fill) {
  for (const auto deadline = Clock::now() + kAnswerPatience; !set_lock(file_, Lock::kRequest, F_WRLCK);) {
    if (Clock::now() > deadline) throw InputError("another whyoom command is talking to it");
    std::this_thread::sleep_for(5ms);
  }
  const struct Unlock {
    const Descriptor& file;
    ~Unlock() { set_lock(file, Lock::kRequest, F_UNLCK); }
  } unlock{file_};
  wait_for_answer();  // to a command that was killed
  page_->request = request;
  fill();
  page_->asked.publish(page_->asked + 1);
  wait_for_answer();
  if (!problem().empty()) throw InputError(problem());
  return trace();
}

fs::path Control::attach(const fs::path& directory, uint64_t max_size, uint64_t duration_us) {
  set_lock(file_, Lock::kAttendance, F_RDLCK);
  return request(ControlPage::kAttach, [&] {
    page_->directory.set(directory.native());
    page_->max_size = max_size;
    page_->duration_us = duration_us;
  });
}

fs::path Control::detach() {
  return request(ControlPage::kDetach, [] {});
}

bool Control::attended() const {
  struct flock description = describe_lock(Lock::kAttendance, F_WRLCK);
  return fcntl(file_.get(), F_OFD_GETLK, &description) == 0 && description.l_type != F_UNLCK;
}

std::optional<fs::path> current_trace(pid_t pid) {
  const Process job(pid);
  const std::optional<Control> control = Control::open(job);
  if (!control || control->status() == ControlPage::kWaiting || control->trace().empty()) return std::nullopt;
  return job.reach(control->trace());
}

}  // namespace whyoom::attach
