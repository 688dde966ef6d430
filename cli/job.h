// Runs a command so that its caller cannot tell that whyoom stands in between.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace whyoom::cli {

struct FinishedJob {
  pid_t pid = 0;
  int status = 0;
  int signal = 0;

  bool never_started() const { return status == 126 || status == 127; }
};

// The job gets each signal once, whether it is sent to this process or to both, and dies if this process is killed. A
// command that cannot start gets the shell's 126 or 127. Signals stay blocked afterwards.
FinishedJob run_job(const std::vector<std::string>& command);

// Returns the job's status, or dies of its signal.
int end_as(const FinishedJob& job);

}  // namespace whyoom::cli
