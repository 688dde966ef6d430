#include "interpose/pools/bfc/framework.h"

#include <cstring>
#include <filesystem>

#include "recorder/devices/driver_caches.h"
#include "recorder/pool.h"
#include "recorder/session/session.h"

namespace whyoom::interpose::bfc {
namespace {

namespace fs = std::filesystem;

constexpr const char* kTensorFlowVariables[] = {"TF_GPU_ALLOCATOR",
                                                "TF_FORCE_GPU_ALLOW_GROWTH",
                                                "TF_ENABLE_GPU_GARBAGE_COLLECTION",
                                                "TF_GPU_HOST_MEM_LIMIT_IN_MB",
                                                "TF_DEVICE_MIN_SYS_MEMORY_IN_MB",
                                                "TF_CUDNN_WORKSPACE_LIMIT_IN_MB",
                                                "TF_CUDA_MALLOC_ASYNC_SUPPORTED_PREALLOC",
                                                "TF_CPU_BFC_MEM_LIMIT_IN_MB"};
constexpr const char* kJaxVariables[] = {"XLA_PYTHON_CLIENT_ALLOCATOR", "XLA_PYTHON_CLIENT_PREALLOCATE",
                                         "XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION", "XLA_FLAGS"};

struct Installation {
  std::string version;
  fs::path package;
};

// A package lies beside a folder named DISTRIBUTION-VERSION.dist-info.
Installation find_installation(const fs::path& library, std::string_view distribution) {
  constexpr int kDeepest = 3;
  fs::path package = library.lexically_normal().parent_path();
  for (int depth = 0; depth < kDeepest; ++depth, package = package.parent_path()) {
    std::error_code error;
    for (fs::directory_iterator entry(package.parent_path(), error); !error && entry != end(entry);
         entry.increment(error)) {
      const std::string stem = entry->path().stem();
      if (entry->path().extension() != ".dist-info" || !stem.starts_with(distribution)) continue;
      const std::string_view rest = std::string_view(stem).substr(distribution.size());
      for (const std::string_view flavour : {"-", "_gpu-", "_cpu-"}) {
        if (rest.starts_with(flavour)) return {std::string(rest.substr(flavour.size())), package};
      }
    }
  }
  return {};
}

}  // namespace

constinit Framework tensorflow({"tensorflow", "tensorflow", "TF_GPU_ALLOCATOR", kTensorFlowVariables});
constinit Framework jax({"jax", "jaxlib", "XLA_PYTHON_CLIENT_ALLOCATOR", kJaxVariables});

Framework& Framework::owning(std::string_view library_path) {
  const std::string_view file = library_path.substr(library_path.rfind('/') + 1);
  const bool is_jax = file.starts_with("xla_") || file.find("jax") != std::string_view::npos ||
                      file.find("pjrt") != std::string_view::npos;
  Framework& framework = is_jax ? jax : tensorflow;
  if (!framework.is_loaded()) framework.library_ = strndup(library_path.data(), library_path.size());
  return framework;
}

std::string_view Framework::other_allocator() const {
  const char* chosen = getenv(facts_.allocator_variable);
  for (const char* other : {"cuda_malloc", "cuda_malloc_async", "platform", "cuda_async", "vmm", "address"}) {
    if (chosen != nullptr && strcasecmp(chosen, other) == 0) return other;
  }
  return {};
}

bool Framework::announce_once(std::string_view not_followed) {
  if (announced_.exchange(true)) return false;
  const Installation installation = find_installation(library_.load(), facts_.distribution);
  const std::string_view other = other_allocator();
  if (other.ends_with("async")) recorder::claim_stream_ordered_pools(facts_.name);
  recorder::note_framework(
      {facts_.name, installation.version, other.empty() ? "bfc" : other, not_followed, installation.package.native()});
  recorder::note_variables(facts_.variables);
  return true;
}

void Framework::announce() { announce_once({}); }

void Framework::announce_if_not_using_bfc() {
  if (is_loaded() && !other_allocator().empty()) announce();
}

void Framework::announce_not_followed(std::string_view reason) {
  if (!announce_once(reason)) {
    recorder::warn("One of the pools of " + std::string(name()) + " is not recorded: " + std::string(reason) + ".");
  }
}

}  // namespace whyoom::interpose::bfc
