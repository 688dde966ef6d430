#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>
#include <fstream>
#include <memory>
#include <optional>
#include <sstream>

#include "cli/checkup/checkup.h"
#include "trace_format/input_error.h"

namespace whyoom::cli {
namespace {

namespace fs = std::filesystem;
using enum Finding::Status;
using Version = std::pair<int, int>;

// It imports nothing that a file in the current folder could stand in for.
constexpr char kQuestions[] = R"(import sys
print("whyoom")
for fact in [sys.executable, sys.version.split()[0], "PyPy" in sys.version, hasattr(sys, "gettotalrefcount")] + sys.path:
    print(fact))";

Version parse_version(const std::string& text) {
  Version version;
  char dot = 0;
  std::istringstream(text) >> version.first >> dot >> version.second;
  return version;
}

// What follows the first line of ours, since start-up files may print too.
std::vector<std::string> ask(const std::string& python) {
  setenv("WHYOOM_PYTHON", python.c_str(), 1);
  setenv("WHYOOM_QUESTIONS", kQuestions, 1);
  // NOLINTNEXTLINE(cert-env33-c): the command is fixed, and the user's text reaches it as a variable
  const std::unique_ptr<FILE, int (*)(FILE*)> answers(
      popen(R"("$WHYOOM_PYTHON" -c "$WHYOOM_QUESTIONS" </dev/null 2>/dev/null)", "re"), pclose);
  std::vector<std::string> lines;
  for (char line[PATH_MAX]; answers && fgets(line, sizeof line, answers.get()) != nullptr;) {
    lines.emplace_back(line, strcspn(line, "\n"));
  }
  const auto start = std::ranges::find(lines, "whyoom");
  return {start == lines.end() ? start : start + 1, lines.end()};
}

struct Package {
  fs::path folder;  // in sys.path
  std::string version;
};

std::optional<Package> find_package(const std::vector<fs::path>& folders, std::string_view name_start) {
  for (const fs::path& folder : folders) {
    std::error_code ignored;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
      const std::string name = entry.path().stem();
      if (name.starts_with(name_start) &&
          (entry.path().extension() == ".dist-info" || entry.path().extension() == ".egg-info")) {
        const std::string rest = name.substr(name.find('-') + 1);
        return Package{folder, rest.substr(0, rest.find('-'))};
      }
    }
  }
  return std::nullopt;
}

std::optional<Package> find_any(const std::vector<fs::path>& folders, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (std::optional<Package> package = find_package(folders, name)) return package;
  }
  return std::nullopt;
}

bool file_contains(const fs::path& path, std::string_view text) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return content.view().find(text) != std::string_view::npos;
}

Finding driver_layer_only(const char* framework, const Package& package, const std::string& cause,
                          const std::string& remedy) {
  return {framework, kLimited,
          fmt::format("{}: {}, so only its driver allocations are recorded", package.version, cause), remedy};
}

Finding check_pytorch(const Package& torch) {
  constexpr char kName[] = "PyTorch";
  const fs::path allocator = torch.folder / "torch/lib/libc10_cuda.so";
  if (!fs::exists(allocator))
    return {kName, kFails, torch.version + " was built without CUDA", "Install a CUDA build."};
  if (parse_version(torch.version) < Version(2, 2))
    return driver_layer_only(kName, torch, "it has no allocation tracker", "Use 2.2 or later.");
  if (!file_contains(allocator, "NativeCachingAllocator4initEi")) {
    return driver_layer_only(kName, torch, "libc10_cuda.so is stripped", "Use a build from PyPI or conda-forge.");
  }
  if (const std::string uncached = environment("PYTORCH_NO_CUDA_MEMORY_CACHING");
      !uncached.empty() && uncached != "0") {
    return driver_layer_only(kName, torch, "its pool is switched off", "Unset PYTORCH_NO_CUDA_MEMORY_CACHING.");
  }
  if ((environment("PYTORCH_ALLOC_CONF") + environment("PYTORCH_CUDA_ALLOC_CONF")).find("cudaMallocAsync") !=
      std::string::npos) {
    return {kName, kLimited,
            torch.version + ": run follows its cudaMallocAsync pool, but attach cannot list the blocks in it",
            "Start the job with `whyoom run` or `whyoom run --dormant`."};
  }
  return {kName, kWorks, torch.version + ": each tensor is recorded"};
}

struct BfcFramework {
  const char* name;
  Version oldest;
  Version newest;
  const char* variable;  // picks another allocator when it has one of `others`
  std::array<std::string_view, 3> others;
};
constexpr BfcFramework kTensorFlow{
    "TensorFlow", {1, 14}, {2, 22}, "TF_GPU_ALLOCATOR", {"cuda_malloc", "cuda_malloc_async", "memory_guard"}};
constexpr BfcFramework kJax{"JAX", {0, 12}, {0, 12}, "XLA_PYTHON_CLIENT_ALLOCATOR", {"platform", "cuda_async", "vmm"}};

Finding check_bfc(const BfcFramework& framework, const Package& package) {
  if (const std::string allocator = environment(framework.variable);
      std::ranges::count(framework.others, allocator) != 0) {
    return driver_layer_only(framework.name, package, fmt::format("{} is {}", framework.variable, allocator),
                             fmt::format("Unset {}.", framework.variable));
  }
  if (const Version version = parse_version(package.version);
      version < framework.oldest || version > framework.newest) {
    return {framework.name, kLimited, package.version + " is untested",
            "Try it: the report says so if its pool is not followed."};
  }
  return {framework.name, kWorks, package.version + ": its BFC pool is recorded"};
}

void check_frameworks(const std::vector<fs::path>& folders, Findings& findings) {
  const size_t before = findings.size();
  if (const auto torch = find_package(folders, "torch-")) findings.push_back(check_pytorch(*torch));
  if (const auto tensorflow = find_any(folders, {"tensorflow-", "tensorflow_gpu-", "tf_nightly-"})) {
    findings.push_back(check_bfc(kTensorFlow, *tensorflow));
  } else if (const auto cpu = find_package(folders, "tensorflow_cpu-")) {
    findings.push_back(
        {"TensorFlow", kFails, cpu->version + " was built without CUDA", "pip install 'tensorflow[and-cuda]'"});
  }
  if (const auto jax = find_package(folders, "jaxlib-")) {
    const bool has_cuda = find_package(folders, "jax_cuda") || fs::exists(jax->folder / "jaxlib/cuda/_linalg.so");
    findings.push_back(has_cuda
                           ? check_bfc(kJax, *jax)
                           : Finding{"JAX", kFails, jax->version + " has no CUDA plugin", "pip install 'jax[cuda12]'"});
  }
  if (const auto cupy = find_any(folders, {"cupy-", "cupy_cuda"})) {
    findings.push_back({"CuPy", kLimited,
                        cupy->version + ": run records its pool, but attach sees only its driver allocations",
                        "Start the job with `whyoom run` or `whyoom run --dormant`."});
  }
  if (findings.size() == before) {
    findings.push_back(
        {"frameworks", kLimited,
         "this Python has no PyTorch, TensorFlow, JAX or CuPy; any CUDA program is recorded at the driver layer",
         "Activate the job's environment, or name its interpreter with --python."});
  }
}

}  // namespace

PythonEnvironment check_python(const std::string& python) {
  constexpr size_t kFacts = 4;
  constexpr char kName[] = "Python stacks";
  std::vector<std::string> facts = ask(python.empty() ? "python" : python);
  if (facts.size() < kFacts && python.empty()) facts = ask("python3");
  if (facts.size() < kFacts && !python.empty()) throw InputError(python + " is not a Python that runs");
  if (facts.size() < kFacts)
    return {{{kName, kLimited, "there is no python on PATH", "Name the job's interpreter with --python."}}, {}};

  PythonEnvironment found;
  std::copy_if(facts.begin() + kFacts, facts.end(), std::back_inserter(found.folders),
               [](const std::string& folder) { return !folder.empty(); });
  const Version version = parse_version(facts[1]);
  const std::string title = fmt::format("{} is {}", facts[0], facts[1]);
  if (facts[2] == "True" || version < Version(3, 6) || version > Version(3, 14)) {
    found.findings.push_back({kName, kFails, title + ", whose frames cannot be read", "Use CPython 3.6 to 3.14."});
  } else if (facts[3] == "True") {
    found.findings.push_back({kName, kFails, title + ", a debug build", "Use a release build."});
  } else {
    found.findings.push_back({kName, kWorks, title});
  }
  check_frameworks(found.folders, found.findings);
  return found;
}

}  // namespace whyoom::cli
