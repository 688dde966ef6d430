#include <filesystem>
#include <fstream>

#include "interpose/export.h"
#include "interpose/loader/late_hooks.h"
#include "interpose/pools/pytorch/hooks.h"
#include "recorder/pool.h"
#include "recorder/session/loader.h"
#include "recorder/session/session.h"
#include "recorder/session/uncancellable.h"

#define WHYOOM_DEVICE_COUNT "_ZN3c104cuda28device_count_ensure_non_zeroEv"

namespace whyoom::interpose::pytorch {
namespace {

// Empty for libtorch, which has no Python package.
std::string read_version(const std::filesystem::path& package) {
  std::ifstream file(package / "version.py");
  for (std::string line; std::getline(file, line);) {
    const size_t open = line.find_first_of("'\"");
    if (line.starts_with("__version__") && open != std::string::npos) {
      return line.substr(open + 1, line.rfind(line[open]) - open - 1);
    }
  }
  return {};
}

void note_framework(const LoadedLibrary& c10_cuda, const Backend& backend) {
  const std::filesystem::path package =
      std::filesystem::path(c10_cuda.path()).lexically_normal().parent_path().parent_path();
  const std::string version = read_version(package);
  recorder::note_framework(
      {kFramework, version, backend.name, backend.not_followed, version.empty() ? "" : package.native()});
}

void install() {
  const LoadedLibrary c10_cuda("libc10_cuda.so");
  if (!c10_cuda) return;
  const Backend backend = hook_device_pool(c10_cuda);
  note_framework(c10_cuda, backend);
  note_environment_settings();
  if (!backend.not_followed.empty()) return;

  // It cannot list its blocks, so an attach would get its totals wrong.
  if (recorder::baseline_number() != 0 || !hook_pinned_pool())
    recorder::warn("PyTorch's pinned cache is seen only at the driver layer.");
  if (!hook_shapes()) recorder::warn("Shapes are missing: this PyTorch makes tensors in a way that is not known.");
  if (!hook_autograd() && LoadedLibrary("libtorch_python.so")) {
    recorder::warn("Backward passes are not tied to their callers: this PyTorch's autograd engine is not known.");
  }
}

void follow() {
  static constinit recorder::LibraryWatch libraries;
  static constinit bool installed = false;
  // The last of PyTorch's libraries that every job has.
  if (!installed && libraries.changed() && LoadedLibrary("libtorch_cuda.so")) {
    installed = true;
    install();
  }
  if (!give_baseline()) note_framework(LoadedLibrary("libc10_cuda.so"), {"native", kUnknownSnapshot});
}

const LateHook late_hook(follow);

}  // namespace

// PyTorch calls this just before it initialises its allocator.
WHYOOM_EXPORT(int8_t, count_devices, (), WHYOOM_DEVICE_COUNT);
int8_t count_devices() {
  static constinit recorder::NextDefinition<int8_t()> real(WHYOOM_DEVICE_COUNT);
  static constinit std::atomic<bool> installed{false};
  const int8_t count = real.get()();
  if (recorder::state == recorder::State::kStopped || installed.exchange(true)) return count;
  const int job_errno = errno;
  const recorder::Uncancellable uncancellable;
  try {
    install();
  } catch (const std::exception& error) {
    recorder::stop_recording(error.what());
  }
  errno = job_errno;
  return count;
}

}  // namespace whyoom::interpose::pytorch
