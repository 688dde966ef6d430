// Why one process may not attach to another, and what to do about it. Nothing here changes a setting.
#pragma once

#include <optional>
#include <string>

#include "attach/process.h"

namespace whyoom::attach {

struct Permissions {
  std::optional<int> ptrace_scope;  // Yama's
  bool may_trace_anyone = false;    // CAP_SYS_PTRACE
  bool filtered = false;            // by seccomp, as in a container
  uid_t uid = 0;

  static Permissions of_this_process();
};

struct Obstacle {
  std::string cause;
  std::string remedy;
};

// What is known to stand in the way of attaching to any job.
std::optional<Obstacle> general_obstacle(const Permissions& permissions);

// For a job that has just refused us.
std::string explain_refusal(const Process& job, const Permissions& permissions = Permissions::of_this_process());

// Files are then made, and read, with no more rights than the job's owner has. Does nothing unless we are root.
void act_as_owner(const Process& job);

}  // namespace whyoom::attach
