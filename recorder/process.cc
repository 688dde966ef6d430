#include "recorder/process.h"

#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <utility>
#include <vector>

namespace whyoom::recorder {
namespace {

// The launcher closest to the job comes first: torchrun under srun gives every worker one SLURM_PROCID.
constexpr const char* kRankVariables[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"};
constexpr const char* kRecordedVariables[] = {
    "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_MODULE_LOADING", "LOCAL_RANK",
    "WORLD_SIZE",           "SLURM_JOB_ID",      "SLURM_LOCALID",       "OMPI_COMM_WORLD_LOCAL_RANK"};
constexpr const char* kSecretWords[] = {"token", "key", "passw", "passphrase", "pwd", "secret", "credential", "auth"};
constexpr char kMask[] = "***";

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

bool names_a_secret(const std::string& name) {
  return std::ranges::any_of(kSecretWords, [&](const char* word) { return strcasestr(name.c_str(), word) != nullptr; });
}

// Hides the values of options named like a token, key or password, and passwords in URLs.
std::vector<std::string> mask_secrets(std::vector<std::string> command) {
  bool value_is_secret = false;
  for (std::string& argument : command) {
    const bool is_value =
        std::exchange(value_is_secret,
                      argument.starts_with('-') && argument.find('=') == std::string::npos && names_a_secret(argument));
    if (is_value && !argument.starts_with("--")) argument = kMask;

    // The name may be anywhere before its value, as in --env=API_KEY=value or a JSON or Python argument.
    for (size_t at = 0; (at = argument.find_first_of("=: ", at)) != std::string::npos; ++at) {
      if (names_a_secret(argument.substr(0, at))) {
        argument.replace(at + 1, std::string::npos, kMask);
        break;
      }
    }
    const size_t scheme = argument.find("://");
    const size_t user_end = argument.rfind('@');
    if (scheme != std::string::npos && user_end != std::string::npos && user_end > scheme) {
      argument.replace(scheme + 3, user_end - scheme - 3, kMask);
    }
  }
  return command;
}

}  // namespace

bool is_switched_on(const char* variable) {
  const char* value = getenv(variable);
  return value != nullptr && *value != 0 && std::string_view(value) != "0";
}

std::string trace_stem() { return host_name() + ".rank" + std::to_string(rank()) + "." + std::to_string(getpid()); }

void describe_process(Fields& process) {
  using wire::Process;
  process.add_text(Process::host, host_name());
  process.add_uint32(Process::pid, getpid());
  process.add_uint32(Process::parent_pid, getppid());
  process.add_uint32(Process::rank, rank());
  for (const std::string& argument : mask_secrets(command_line())) process.add_text(Process::command, argument);
  for (const char* name : kRecordedVariables) {
    if (const char* value = getenv(name)) process.add_text(Process::environment, std::string(name) + "=" + value);
  }
  process.add_text(Process::recorder_version, WHYOOM_VERSION);
}

}  // namespace whyoom::recorder
