#include <dlfcn.h>
#include <fmt/core.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include "attach/permission.h"
#include "cli/checkup/checkup.h"
#include "cli/lib.h"
#include "trace_format/input_error.h"
#include "trace_format/mappable.h"
#include "trace_format/size.h"
#include "viewer/wording/wording.h"

namespace whyoom::cli {
namespace {

namespace fs = std::filesystem;
using enum Finding::Status;

constexpr char kContainerRemedy[] = "In a container, start it with --gpus all.";

// CUDA's and NVML's functions all return 0 for success.
template <class... Arguments>
int call(void* library, const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
  return function != nullptr ? function(arguments...) : -1;
}

void check_library(Findings& findings) {
  fs::path library;
  try {
    library = library_path();
  } catch (const InputError& error) {
    return findings.push_back({"recording", kFails, error.what(), "Install whyoom again. Reports work without it."});
  }
  if (library.native().find(':') != std::string::npos) {
    findings.push_back({"recording", kFails, "LD_PRELOAD cannot name " + library.string(),
                        "Install whyoom under a path with no colon."});
  } else if (dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL) == nullptr) {
    findings.push_back({"recording", kFails, dlerror(), "Install the wheel, or build whyoom on this machine."});
  } else {
    findings.push_back({"recording", kWorks, library});
  }
  if (fs::exists(library.parent_path() / "libwhyoom-unwind.so") || dlopen("libunwind.so.8", RTLD_LAZY) != nullptr) {
    findings.push_back({"native stacks", kWorks, "libunwind is there"});
  } else {
    findings.push_back({"native stacks", kFails, "libunwind.so.8 is missing; Python stacks do not need it",
                        "Install libunwind8 (Debian, Ubuntu) or libunwind (Red Hat, conda)."});
  }
}

Finding check_driver() {
  constexpr int kOldest = 11080;
  constexpr int kFirstUnknown = 14000;
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
  if (driver == nullptr) {
    return {"driver", kFails,
            "libcuda.so.1 is missing, so no job can run here; traces, logs and dumps can still be read",
            std::string("Install NVIDIA's driver. ") + kContainerRemedy};
  }
  int version = 0;
  int count = 0;
  call(driver, "cuDriverGetVersion", &version);
  const std::string cuda = fmt::format("CUDA {}.{}", version / 1000, version % 1000 / 10);
  if (const int error = call(driver, "cuInit", 0); error != 0 || call(driver, "cuDeviceGetCount", &count) != 0) {
    const char* name = "an error";
    call(driver, "cuGetErrorName", error, &name);
    return {"driver", kFails, fmt::format("{} does not start: {}", cuda, name != nullptr ? name : "an error"),
            std::string("Check nvidia-smi and CUDA_VISIBLE_DEVICES. ") + kContainerRemedy};
  }
  char name[256] = {};
  size_t bytes = 0;
  call(driver, "cuDeviceGetName", name, static_cast<int>(sizeof name - 1), 0);
  call(driver, "cuDeviceTotalMem_v2", &bytes, 0);
  const std::string detail =
      fmt::format("{}, {}; GPU 0 is {}, {}", cuda, format_count(count, "GPU"), name, format_bytes(bytes));
  if (version < kOldest)
    return {"driver", kLimited, detail + "; whyoom is made for 11.8 and later", "Update the driver."};
  if (version >= kFirstUnknown)
    return {"driver", kLimited, detail + "; calls that this CUDA has changed are not recorded", "Update whyoom."};
  return {"driver", kWorks, detail};
}

Finding check_nvml() {
  void* nvml = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
  if (nvml != nullptr && call(nvml, "nvmlInit_v2") == 0) return {"other processes", kWorks, "NVML starts"};
  return {"other processes", kFails,
          "NVML is missing or does not start, so they cannot be told from the job's own context",
          "Install the driver's libnvidia-ml. In a container, add `utility` to NVIDIA_DRIVER_CAPABILITIES."};
}

Finding check_cupti(const std::vector<fs::path>& python_folders) {
  const fs::path toolkit = environment("CUDA_HOME").empty() ? "/usr/local/cuda" : environment("CUDA_HOME");
  std::vector<fs::path> folders;
  for (const fs::path& folder : python_folders) {
    for (const char* place : {"nvidia/cu13/lib", "nvidia/cuda_cupti/lib", "../.."}) folders.push_back(folder / place);
  }
  folders.insert(folders.end(), {toolkit / "lib64", toolkit / "extras/CUPTI/lib64"});
  constexpr const char* kSonames[] = {"libcupti.so.13", "libcupti.so.12", "libcupti.so.11.8"};
  for (const char* soname : kSonames) {
    for (const fs::path& folder : folders) {
      if (access((folder / soname).c_str(), R_OK) == 0) return {"CUPTI", kWorks, (folder / soname).lexically_normal()};
    }
  }
  for (const char* soname : kSonames) {
    if (dlopen(soname, RTLD_LAZY) != nullptr) return {"CUPTI", kWorks, soname};
  }
  return {"CUPTI", kLimited, "not found: attach records the frameworks' pools, but not other driver calls",
          "pip install nvidia-cuda-cupti (nvidia-cuda-cupti-cu12 for CUDA 12), or set CUDA_HOME."};
}

bool may_trace_own_child() {
  const pid_t child = fork();
  if (child == 0) _exit(ptrace(PTRACE_TRACEME, 0, 0, 0) == 0 ? 0 : 1);
  int status = 1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

Finding check_attach() {
  if (const auto obstacle = attach::general_obstacle(attach::Permissions::of_this_process())) {
    return {"attach", kLimited, obstacle->cause, obstacle->remedy + "."};
  }
  if (may_trace_own_child()) return {"attach", kWorks, "ptrace is allowed"};
  return {"attach", kLimited, "ptrace is forbidden here",
          "Start the container with --cap-add=SYS_PTRACE, or start the job with `whyoom run --dormant`."};
}

bool can_map_in(const fs::path& folder) { return access(folder.c_str(), W_OK) == 0 && safe_to_map(folder); }

Finding check_temporary_storage() {
  std::error_code ignored;
  for (const fs::path& folder : {fs::path("/dev/shm"), fs::temp_directory_path(ignored)}) {
    if (can_map_in(folder)) return {"local storage", kWorks, folder.string() + " can hold the control page"};
  }
  return {"local storage", kFails,
          "no file can be mapped in /dev/shm or the temporary folder, so attach, --dormant and top do not work",
          "Set TMPDIR to a folder on ext4, XFS or tmpfs."};
}

Finding check_output(const fs::path& output) {
  constexpr char kElsewhere[] = "Name another folder with -o or WHYOOM_OUTPUT";
  std::error_code error;
  fs::path nearest = fs::absolute(output);
  while (!fs::exists(nearest, error) && nearest.has_relative_path()) nearest = nearest.parent_path();
  const std::string name = fs::absolute(output);
  const uint64_t room = fs::space(nearest, error).available;
  if (!fs::is_directory(nearest, error) || access(nearest.c_str(), W_OK) != 0 || room == 0) {
    return {"traces", kFails, name + " cannot be written", fmt::format("{}.", kElsewhere)};
  }
  const std::string detail = fmt::format("{}, with {} free", name, format_bytes(room));
  if (room >= kDefaultMaxSize) return {"traces", kWorks, detail};
  return {"traces", kLimited, detail + ", where each process may take " + format_bytes(kDefaultMaxSize),
          fmt::format("{}, or lower --max-size.", kElsewhere)};
}

}  // namespace

Findings check_machine(const fs::path& output, const std::vector<fs::path>& python_folders) {
  const Finding attach = check_attach();  // before CUDA starts threads
  Findings findings;
  check_library(findings);
  findings.insert(findings.end(), {check_driver(), check_nvml(), check_cupti(python_folders), attach,
                                   check_temporary_storage(), check_output(output)});
  return findings;
}

}  // namespace whyoom::cli
