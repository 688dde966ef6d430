#include "attach/permission.h"

#include <fmt/core.h>
#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <iterator>
#include <sstream>
#include <system_error>

namespace whyoom::attach {
namespace {

constexpr char kNextTime[] = "start the job with `whyoom run --dormant`, which needs no permission";

std::string user_name(uid_t uid) {
  const passwd* user = getpwuid(uid);
  return user != nullptr ? user->pw_name : fmt::format("user {}", uid);
}

// The kernel hands the files of such a process to root.
bool is_undumpable(const Process& job) {
  struct stat file{};
  return stat(job.proc("mem").c_str(), &file) == 0 && file.st_uid != job.uid();
}

std::string way_to_privilege(const Permissions& permissions) {
  return permissions.uid == 0 ? "Start the container with --cap-add=SYS_PTRACE" : "Run `whyoom attach` with sudo";
}

}  // namespace

Permissions Permissions::of_this_process() {
  Permissions permissions;
  if (int scope = 0; std::ifstream("/proc/sys/kernel/yama/ptrace_scope") >> scope) permissions.ptrace_scope = scope;
  const uint64_t capabilities = std::strtoull(status_field("/proc/self/status", "CapEff").c_str(), nullptr, 16);
  permissions.may_trace_anyone = (capabilities >> CAP_SYS_PTRACE & 1) != 0;
  permissions.filtered = status_field("/proc/self/status", "Seccomp") == "2";
  permissions.uid = geteuid();
  return permissions;
}

std::optional<Obstacle> general_obstacle(const Permissions& permissions) {
  const int scope = permissions.ptrace_scope.value_or(0);
  const auto cause = [&](const char* rule) {
    return fmt::format("this system lets {} (kernel.yama.ptrace_scope is {})", rule, scope);
  };
  if (scope >= 3) return Obstacle{cause("nobody attach"), fmt::format("Next time, {}", kNextTime)};
  if (scope == 0 || permissions.may_trace_anyone) return std::nullopt;
  return Obstacle{cause(scope == 1 ? "a process attach only to its own children" : "only privileged processes attach"),
                  fmt::format("{}, or {}", way_to_privilege(permissions), kNextTime)};
}

std::string explain_refusal(const Process& job, const Permissions& permissions) {
  if (const std::string tracer = job.status("TracerPid"); !tracer.empty() && tracer != "0") {
    return fmt::format("it is already traced by {} ({}). End that first", tracer,
                       status_field("/proc/" + tracer + "/status", "Name"));
  }
  if (!permissions.may_trace_anyone && job.uid() != permissions.uid) {
    return fmt::format("it belongs to {}. {}, or run this as that user", user_name(job.uid()),
                       way_to_privilege(permissions));
  }
  if (const auto obstacle = general_obstacle(permissions)) return obstacle->cause + ". " + obstacle->remedy;
  if (!permissions.may_trace_anyone && is_undumpable(job)) {
    return fmt::format("it is marked as not dumpable. {}", way_to_privilege(permissions));
  }
  if (permissions.filtered) {
    return fmt::format("this container forbids ptrace. Start it with --cap-add=SYS_PTRACE, or {}", kNextTime);
  }
  if (!permissions.may_trace_anyone) {
    return fmt::format("it has another group, or more privileges. {}, or {}", way_to_privilege(permissions), kNextTime);
  }
  return fmt::format("a security policy such as AppArmor or SELinux forbids ptrace. Next time, {}", kNextTime);
}

void act_as_owner(const Process& job) {
  if (geteuid() != 0 || job.uid() == 0) return;
  std::istringstream listed(job.status("Groups"));
  const std::vector<gid_t> groups(std::istream_iterator<gid_t>(listed), {});
  if (setgroups(groups.size(), groups.data()) != 0 || setgid(job.gid()) != 0 || setuid(job.uid()) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot act as " + user_name(job.uid()));
  }
}

}  // namespace whyoom::attach
