// A signal does not say whether it was sent to `whyoom run` alone, or to the job as well: to their process group, to
// every process of a cgroup, or to all whose command line matches. So a second child stands beside the job, in the same
// group and under the job's words, and is asked whether it got the signal too.
//
// It also does what `run` cannot: it kills the job when `run` is killed, and stops the job when `run` is stopped.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "trace_format/descriptor.h"

namespace whyoom::cli {

class GroupWitness {
 public:
  // All signals must be blocked.
  explicit GroupWitness(const std::vector<std::string>& command);
  ~GroupWitness();
  GroupWitness(const GroupWitness&) = delete;
  GroupWitness& operator=(const GroupWitness&) = delete;

  pid_t pid() const { return pid_; }
  // For the job's own process, before it starts the command.
  void introduce_job() const;
  // Whether it got this signal too, or does within a moment. Each one that it got counts once.
  bool got(int signal) const;

 private:
  pid_t pid_ = 0;
  Descriptor socket_;
};

}  // namespace whyoom::cli
