#include "analyzer/symbols/ownership.h"

#include <strings.h>

#include <algorithm>

namespace whyoom {
namespace {

// clang-format off
constexpr Library kLibraries[] = {
    {"libcuda.so", ""}, {"libcudart", ""}, {"libcupti", ""}, {"libc.so", ""}, {"libc-2", ""}, {"libpthread", ""},
    {"libstdc++", ""}, {"libgomp", ""}, {"ld-", ""}, {"libffi", ""}, {"_ctypes", ""},
    {"libcublas", "cuBLAS"}, {"libcudnn", "cuDNN"}, {"libnccl", "NCCL"}, {"libcufft", "cuFFT"}, {"libcurand", "cuRAND"},
    {"libcusolver", "cuSOLVER"}, {"libcusparse", "cuSPARSE"}, {"libcutensor", "cuTENSOR"}, {"libnvshmem", "NVSHMEM"},
    {"libnvinfer", "TensorRT"}, {"libnvjpeg", "nvJPEG"},
    {"libc10_cuda", "PyTorch", true}, {"libc10", "PyTorch"}, {"libtorch", "PyTorch"},
    {"libtensorflow", "TensorFlow", true}, {"_pywrap_tensorflow", "TensorFlow", true}, {"xla_cuda_plugin", "JAX", true},
};
// clang-format on
constexpr Library kCupy{"", "CuPy", true};

bool contains_any(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return text.find(part) != std::string_view::npos; });
}

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return text.starts_with(prefix); });
}

bool in_package_folder(std::string_view file) { return contains_any(file, {"/site-packages/", "/dist-packages/"}); }

}  // namespace

const Library* find_library(std::string_view module_path) {
  const std::string_view file = module_path.substr(module_path.rfind('/') + 1);
  const auto* found =
      std::ranges::find_if(kLibraries, [&](const Library& library) { return file.starts_with(library.prefix); });
  if (found != std::end(kLibraries)) return found;
  return contains_any(module_path, {"/cupy/", "/cupy_backends/"}) ? &kCupy : nullptr;
}

std::string framework_title(const std::string& framework) {
  for (const char* title : {"PyTorch", "TensorFlow", "JAX", "CuPy"}) {
    if (strcasecmp(title, framework.c_str()) == 0) return title;
  }
  return framework;
}

bool is_standard_python(std::string_view file) {
  if (file.starts_with('<')) return !starts_with_any(file, {"<string>", "<stdin>", "<ipython-input", "<python-input"});
  return !in_package_folder(file) && contains_any(file, {"/lib/python3", "/lib64/python3", "/Lib/", "/lib/runpy.py",
                                                         "/torchinductor_", "/__autograph_generated_file"});
}

bool is_installed_python(std::string_view file) {
  const size_t name = file.rfind('/') + 1;
  const bool console_script = file.substr(0, name).ends_with("/bin/") && !file.ends_with(".py");
  return is_standard_python(file) || in_package_folder(file) || console_script;
}

bool is_runtime_function(std::string_view function) {
  return starts_with_any(function, {"cudaMalloc", "cudaFree", "cudaHostAlloc", "cudaHostRegister", "cudaHostUnregister",
                                    "cudaGraph", "cudaIpc", "cudaMemPool", "cudaExternalMemory", "cudaSetDevice",
                                    "cudaDevice", "cudart::", "__cudart", "libcudart_static"});
}

bool is_system_source(std::string_view file) {
  return file.starts_with("/usr/include/") ||
         contains_any(file, {"/include/c++/", "/include/cuda_runtime", "/include/cccl/", "/include/thrust/",
                             "/include/cub/", "/include/ATen/", "/include/c10/", "/include/torch/"});
}

}  // namespace whyoom
