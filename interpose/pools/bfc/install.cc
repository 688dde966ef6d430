// An allocator's class is hooked as its library is loaded. All else waits until the job uses the GPU.
#include <dlfcn.h>
#include <link.h>

#include <array>
#include <mutex>
#include <set>

#include "interpose/export.h"
#include "interpose/loader/late_hooks.h"
#include "interpose/pools/bfc/hooks.h"
#include "interpose/pools/bfc/runs.h"
#include "recorder/session/loader.h"
#include "recorder/session/session.h"
#include "recorder/session/uncancellable.h"

namespace whyoom::interpose::bfc {
namespace {

constinit std::atomic<bool> libraries_changed{false};

struct Library {
  uintptr_t address;
  std::string path;

  auto operator<=>(const Library&) const = default;
};

// Those that are not in `known`, to which they are added.
std::vector<Library> new_libraries(std::set<Library>& known) {
  std::vector<Library> found;
  recorder::iterate_modules(
      [](dl_phdr_info* library, size_t, void* out) {
        static_cast<std::vector<Library>*>(out)->push_back(
            {reinterpret_cast<uintptr_t>(library->dlpi_phdr), library->dlpi_name});
        return 0;
      },
      &found);
  std::erase_if(found, [&](const Library& library) { return !known.insert(library).second; });
  // A library is listed before it is relocated. This waits for any load that is under way.
  if (!found.empty()) dlopen(nullptr, RTLD_LAZY);
  return found;
}

void hook_frameworks() {
  static constinit std::mutex mutex;
  const std::unique_lock lock(mutex, std::try_to_lock);
  if (!lock || !libraries_changed.exchange(false)) return;
  const recorder::Uncancellable uncancellable;
  static auto& known = *new std::set<Library>;
  for (const auto& [address, path] : new_libraries(known)) {
    const std::string_view file = std::string_view(path).substr(path.rfind('/') + 1);
    if (file.starts_with("xla_cuda_plugin") || file.starts_with("pjrt_c_api_gpu_plugin")) {
      hook_pjrt_plugin(path);
    } else if (file.find("tensorflow") != std::string_view::npos || file.starts_with("_pywrap_tf")) {
      hook_tensorflow_library(path);
    }
  }
  tensorflow.announce_if_not_using_bfc();
  jax.announce_if_not_using_bfc();
}

// The first call comes as the framework makes its context, and so before it runs anything.
recorder::GraphWork describe_work(bool runs_python) {
  if (libraries_changed.load(std::memory_order_relaxed)) [[unlikely]] {
    hook_frameworks();
  }
  const Framework* framework = allocating_framework();
  const RunningOp op = framework != &jax ? running_op() : RunningOp{};
  recorder::GraphWork work = find_run(op.name.empty() ? framework : &tensorflow, op.step, runs_python);
  work.op = op.name;
  return work;
}

bool hook_library(uintptr_t address) {
  const ScannedLibrary library = scan_library(address);
  for (const VirtualTable& table : library.tables) hook_allocator_class(table, Framework::owning(library.path));
  if (tensorflow.is_loaded() || jax.is_loaded()) {
    libraries_changed = true;
    recorder::set_graph_work_source(describe_work);
  }
  return !library.tables.empty();
}

// A set with no lock, since any thread may ask, even after a fork. When it is full, nothing is new.
bool is_new(void* library) {
  static constinit std::array<std::atomic<void*>, 4096> seen{};
  const size_t start = WordHash()(reinterpret_cast<uintptr_t>(library));
  for (size_t step = 0; step < seen.size(); ++step) {
    std::atomic<void*>& place = seen[(start + step) % seen.size()];
    void* found = place;
    if (found == nullptr && place.compare_exchange_strong(found, library)) return true;
    if (found == library) break;
  }
  return false;
}

void follow() {
  static auto& known = *new std::set<Library>;
  static constinit uint32_t baseline = 0;
  bool search = baseline != recorder::baseline_number();
  baseline = recorder::baseline_number();
  for (const Library& library : new_libraries(known)) search |= hook_library(library.address);
  hook_frameworks();
  if (search) follow_existing_allocators();
}

const LateHook late_hook(follow);

}  // namespace

// A C++ library calls this from its static constructors: it is relocated by then, and has no allocator yet.
WHYOOM_EXPORT(int, register_destructor, (void (*destroy)(void*), void* object, void* library), "__cxa_atexit");
int register_destructor(void (*destroy)(void*), void* object, void* library) {
  using Register = int (*)(void (*)(void*), void*, void*);
  static constinit std::atomic<Register> real{nullptr};
  if (real == nullptr) real = reinterpret_cast<Register>(recorder::own_dlsym(RTLD_NEXT, "__cxa_atexit"));
  const bool wanted = library != nullptr && !recorder::is_own_address(library);
  if (wanted && recorder::state != recorder::State::kStopped && is_new(library)) {
    const int job_errno = errno;
    const recorder::Uncancellable uncancellable;
    try {
      hook_library(reinterpret_cast<uintptr_t>(library));
    } catch (const std::exception& error) {
      recorder::stop_recording(error.what());
    }
    errno = job_errno;
  }
  return real.load()(destroy, object, library);
}

}  // namespace whyoom::interpose::bfc
