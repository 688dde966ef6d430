// The command's side of a job's control page.
#pragma once

#include <memory>

#include "attach/process.h"
#include "trace_format/control.h"
#include "trace_format/descriptor.h"

namespace whyoom::attach {

// Failures throw InputError, in words that follow "cannot attach to JOB: ".
class Control {
 public:
  // Nothing if the job has no page.
  static std::optional<Control> open(const Process& job);

  ControlPage::Status status() const { return static_cast<ControlPage::Status>(page_->status.load()); }
  void wait_while(ControlPage::Status status, std::chrono::microseconds longest) const {
    page_->status.wait_while(status, longest);
  }
  // As the job sees them.
  std::filesystem::path trace() const { return page_->trace.get(); }
  std::filesystem::path temporary_folder() const { return page_->temporary_folder.get(); }
  uint32_t journal_key() const { return page_->journal_key; }
  std::string problem() const { return page_->problem.get(); }
  // False once the job has ended, or has become another program.
  bool in_use() const;
  // Moves to the job's new page, if something has deleted this one.
  void follow_renewal();

  // Returns when the pools have given their baselines.
  std::filesystem::path attach(const std::filesystem::path& directory, uint64_t max_size, uint64_t duration_us);
  // Returns the trace when it is complete.
  std::filesystem::path detach();
  void wait_for_answer() const;
  // Whether the command that attached is still there to finish the trace.
  bool attended() const;

 private:
  Control(Process job, Descriptor file);
  template <class Fill>
  std::filesystem::path request(ControlPage::Request request, const Fill& fill);

  Process job_;
  Descriptor file_;
  std::shared_ptr<ControlPage> page_;
};

// The trace that a process is writing, by a path that works from here.
std::optional<std::filesystem::path> current_trace(pid_t pid);

}  // namespace whyoom::attach
