#include "recorder/session/process.h"

#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sstream>
#include <vector>
#include "trace_format/secrets.h"

namespace whyoom::recorder {
namespace {

// The launcher closest to the job comes first: torchrun under srun gives every worker one SLURM_PROCID.
constexpr const char* kRankVariables[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"};
constexpr const char* kRecordedVariables[] = {
    "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_MODULE_LOADING",        "LOCAL_RANK",     "WORLD_SIZE",
    "SLURM_JOB_ID",         "SLURM_LOCALID",     "OMPI_COMM_WORLD_LOCAL_RANK", "RANK",           "MASTER_ADDR",
    "MASTER_PORT",          "SLURM_STEP_ID",     "TORCHELASTIC_RUN_ID",        "PMIX_NAMESPACE", "RAY_JOB_ID"};

std::string host_name() {
  utsname system{};
  uname(&system);
  std::string name = system.nodename;
  std::ranges::replace(name, '/', '_');
  return name;
}

uint32_t rank() {
  for (const char* name : kRankVariables) {
    if (const char* value = getenv(name)) return std::max(0L, std::strtol(value, nullptr, 10));
  }
  return 0;
}

std::vector<std::string> command_line() {
  std::vector<std::string> command;
  std::ifstream file("/proc/self/cmdline");
  for (std::string argument; std::getline(file, argument, '\0');) command.push_back(argument);
  // A process that has set its title pads that with zeros.
  if (command.size() > 2 && command.back().empty() && command.end()[-2].empty()) std::erase(command, "");
  return command;
}

constexpr int kMostAncestors = 32;

std::string read_process_file(pid_t pid, const char* name) {
  std::ostringstream text;
  text << std::ifstream("/proc/" + std::to_string(pid) + "/" + name).rdbuf();
  return std::move(text).str();
}

// The fields of /proc/PID/stat that follow the name.
std::istringstream status_fields(pid_t pid) {
  const std::string text = read_process_file(pid, "stat");
  return std::istringstream(text.substr(text.rfind(')') + 1));
}

// 0 if it is not known.
pid_t parent_of(pid_t pid) {
  char state = 0;
  pid_t parent = 0;
  status_fields(pid) >> state >> parent;
  return parent;
}

bool descends_from(pid_t pid, pid_t ancestor) {
  for (int depth = 0; pid > 0 && pid != ancestor && depth < kMostAncestors; ++depth) pid = parent_of(pid);
  return pid == ancestor;
}

// By the mappings, since launchers that rename their processes overwrite /proc/PID/environ.
pid_t root_pid() {
  pid_t root = getpid();
  for (int depth = 0; depth < kMostAncestors; ++depth) {
    const pid_t parent = parent_of(root);
    if (parent <= 0 || !read_process_file(parent, "maps").contains("/libwhyoom")) break;
    root = parent;
  }
  return root;
}

}  // namespace

std::vector<uint32_t> related_among(std::span<const uint32_t> pids) {
  std::vector<uint32_t> related;
  if (pids.size() < 2) return related;
  const pid_t root = root_pid();
  for (const uint32_t listed : pids) {
    const auto pid = static_cast<pid_t>(listed);
    if (pid > 0 && (descends_from(pid, root) || descends_from(getpid(), pid))) related.push_back(listed);
  }
  return related;
}

bool is_switched_on(const char* variable) {
  const char* value = getenv(variable);
  return value != nullptr && *value != 0 && std::string_view(value) != "0";
}

uint64_t process_age_us() {
  constexpr int kFieldsBeforeStart = 19;
  std::string text;
  std::getline(std::ifstream("/proc/self/stat"), text, '\0');
  std::istringstream fields(text.substr(text.rfind(')') + 1));
  for (int index = 0; index < kFieldsBeforeStart; ++index) fields >> text;
  uint64_t ticks = 0;
  timespec now{};
  if (!(fields >> ticks) || clock_gettime(CLOCK_BOOTTIME, &now) != 0) return 0;
  const uint64_t start_us = (ticks + 1) * 1'000'000 / sysconf(_SC_CLK_TCK);
  return std::max<uint64_t>(now.tv_sec * 1'000'000 + now.tv_nsec / 1000, start_us) - start_us;
}

std::string trace_stem() { return host_name() + ".rank" + std::to_string(rank()) + "." + std::to_string(getpid()); }

void describe_process(Fields& process) {
  using wire::Process;
  process.add_text(Process::host, host_name());
  process.add_uint32(Process::pid, getpid());
  process.add_uint32(Process::parent_pid, getppid());
  if (const char* preloaded = getenv("LD_PRELOAD");
      preloaded != nullptr && std::strstr(preloaded, "libwhyoom") != nullptr)
    process.add_uint32(Process::root_pid, root_pid());
  process.add_uint32(Process::rank, rank());
  for (const std::string& argument : mask_command(command_line())) process.add_text(Process::command, argument);
  for (const char* name : kRecordedVariables) {
    if (const char* value = getenv(name)) process.add_text(Process::environment, std::string(name) + "=" + value);
  }
  process.add_text(Process::recorder_version, WHYOOM_VERSION);
}

}  // namespace whyoom::recorder
