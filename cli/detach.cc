#include <fmt/core.h>

#include "analyzer/store/seal.h"
#include "attach/control.h"
#include "attach/permission.h"
#include "cli/aftermath.h"
#include "cli/command.h"
#include "cli/output.h"
#include "trace_format/input_error.h"
#include "viewer/text/terminal.h"

namespace whyoom::cli {
namespace {

// Returns what to say next.
std::string detach_from(const attach::Process& job) {
  std::optional<attach::Control> control = attach::Control::open(job);
  if (control && control->status() == ControlPage::kRecordedFromStart) {
    throw InputError("it was started under whyoom, and is recorded to its end");
  }
  if (control) control->wait_for_answer();  // to an attach that was killed
  if (!control || control->status() != ControlPage::kAttached) throw InputError("whyoom is not attached to it");
  attach::act_as_owner(job);
  const bool attended = control->attended();
  const std::filesystem::path trace = control->detach();
  if (attended) return "`whyoom attach` finishes the trace.";
  // Nothing that is read out here goes into a container.
  if (job.shares(trace)) seal_trace(trace, std::nullopt);
  return "Next: " + report_command({job.reach(trace)});
}

class Detach : public Command {
 public:
  Usage usage() override {
    return {"detach",
            "End the recording that attach began; the job runs on",
            {{"PID", &pid_, "PID", "The process that was attached to", true}},
            {"whyoom detach 4242"}};
  }

  int run() override {
    const attach::Process job(*pid_);
    std::string next;
    try {
      next = detach_from(job);
    } catch (const InputError& error) {
      throw InputError(fmt::format("cannot detach from {}: {}.", job.title(), error.what()));
    }
    print(fmt::format("Detached from {}.\n{}\n", inert(job.title()), next));
    return 0;
  }

 private:
  std::optional<int> pid_;
};

const Registered<Detach> detach_registration;

}  // namespace
}  // namespace whyoom::cli
