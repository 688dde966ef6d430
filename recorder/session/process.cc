#include "recorder/session/process.h"

#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <vector>
#include "trace_format/secrets.h"

namespace whyoom::recorder {
namespace {

// The launcher closest to the job comes first: torchrun under srun gives every worker one SLURM_PROCID.
constexpr const char* kRankVariables[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"};
constexpr const char* kRecordedVariables[] = {
    "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_MODULE_LOADING", "LOCAL_RANK",
    "WORLD_SIZE",           "SLURM_JOB_ID",      "SLURM_LOCALID",       "OMPI_COMM_WORLD_LOCAL_RANK"};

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
  return command;
}

}  // namespace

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
  process.add_uint32(Process::rank, rank());
  for (const std::string& argument : mask_command(command_line())) process.add_text(Process::command, argument);
  for (const char* name : kRecordedVariables) {
    if (const char* value = getenv(name)) process.add_text(Process::environment, std::string(name) + "=" + value);
  }
  process.add_text(Process::recorder_version, WHYOOM_VERSION);
}

}  // namespace whyoom::recorder
