// CUDA's own libraries, and the system beneath them.
#include "frameworks/frameworks.h"
#include "frameworks/settings.h"

namespace whyoom::frameworks {
namespace {

using enum Role;

constexpr NameRule kNativeFunctions[] = {{"[Ww]orkspace", {kUnknown, kWorkspace}}, {"[Bb]las", {kUnknown, kBlas}}};

// clang-format off
constexpr Library kLibraries[] = {
    {"libcuda.so", ""}, {"libcudart", ""}, {"libcupti", ""}, {"libc.so", ""}, {"libc-2", ""}, {"libpthread", ""},
    {"libstdc++", ""}, {"libgomp", ""}, {"ld-", ""},
    {"libcublas", "cuBLAS"}, {"libcudnn", "cuDNN"}, {"libnccl", "NCCL"}, {"libcufft", "cuFFT"}, {"libcurand", "cuRAND"},
    {"libcusolver", "cuSOLVER"}, {"libcusparse", "cuSPARSE"}, {"libcutensor", "cuTENSOR"}, {"libnvshmem", "NVSHMEM"},
    {"libnvinfer", "TensorRT"}, {"libnvjpeg", "nvJPEG"},
};
// clang-format on

// By the name of the ledger's row.
constexpr std::pair<std::string_view, const char*> kRowAdvice[] = {
    {"NCCL", "Create fewer process groups: each communicator has buffers of its own, {0:size} in all."},
    {"row.driver_cache",
     "Call cudaMemPoolTrimTo, or lower cudaMemPoolAttrReleaseThreshold: the driver's pool keeps {0:size} idle."},
    {"row.graphs", "Destroy unused CUDA graphs and call cudaDeviceGraphMemTrim: graphs hold {0:size}."},
    {"row.driver_rounding", "Make fewer, larger allocations: the driver rounds each to 2 MiB, which costs {0:size}."},
};

bool advise_on_row(Adviser& adviser, const LedgerRow& row) {
  const size_t before = adviser.best.size();
  for (const auto& [name, text] : kRowAdvice) {
    if (name == row.library || name == row.name.key) adviser.suggest(spelled(text, row.bytes));
  }
  if (row.library == "NCCL")
    suggest_variable(adviser, "NCCL_NVLS_ENABLE", "0", ", or lower NCCL_MAX_NCHANNELS, at some cost in bandwidth");
  if (row.kind == RowKind::kContext && adviser.setting("CUDA_MODULE_LOADING") == "EAGER")
    suggest_variable(adviser, "CUDA_MODULE_LOADING", "LAZY", ", so that only the kernels in use are loaded");
  return adviser.best.size() != before;
}

}  // namespace

const Framework kCuda{.name = "cuda",
                      .title = "CUDA",
                      .native_functions = kNativeFunctions,
                      .libraries = kLibraries,
                      .foreign_files = R"(^/usr/include/|/include/(c\+\+/|cuda_runtime|cccl/|thrust/|cub/))",
                      .advise_on_row = advise_on_row};

}  // namespace whyoom::frameworks
