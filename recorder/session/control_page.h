// The job's side of its control page. Any program can truncate that file, and touching the mapping would then raise
// SIGBUS. So the job keeps a copy of its own, and has the kernel move the bytes to and from the mapping.
#pragma once

#include <filesystem>
#include <functional>
#include <mutex>

#include "trace_format/control.h"

namespace whyoom::recorder {

class JobControl {
 public:
  // Null where no file can be mapped. Also clears away the pages of killed jobs. Commands ignore a page until it has
  // its magic.
  static JobControl* make();

  // Changes the fields that the job writes, and wakes whoever waits for them.
  void update(const std::function<void(ControlPage&)>& change);

  // False in a child that was made without fork handlers.
  bool is_own() const { return getpid() == pid_; }

  // The rest is for one thread at a time.

  // Reads the fields that the command writes.
  const ControlPage& fetch();
  void wait_for_request(std::chrono::microseconds longest) const { shared_->asked.wait_while(own_.asked, longest); }
  // Makes the file again if something has deleted or truncated it.
  void renew();
  void remove() const { unlink(path_.c_str()); }

 private:
  JobControl(std::filesystem::path path, ControlPage* shared) : path_(std::move(path)), shared_(shared) {}

  const std::filesystem::path path_;
  ControlPage* const shared_;
  const pid_t pid_ = getpid();
  std::mutex mutex_;
  ControlPage own_{};
};

}  // namespace whyoom::recorder
