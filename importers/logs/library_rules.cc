// CuPy's pool, NVIDIA's libraries, and errors that any CUDA program may print.
#include <algorithm>

#include "importers/logs/rules.h"

namespace whyoom::importers::logs {
namespace {

Failure& begin_raised(Findings& findings, Evidence evidence) {
  Failure& failure = findings.begin(evidence);
  findings.raise(failure);
  return failure;
}

Failure& begin_cupy(Findings& findings, const Match& match) {
  Failure& failure = begin_raised(findings, Evidence::kPool);
  failure.framework = "cupy";
  failure.request = match.size(0);
  return failure;
}

bool was_pinning(const Traceback& traceback) {
  if (traceback.frames.empty()) return false;
  const auto& [frame, source] = traceback.frames.back();
  return contains(frame.function, "pin_memory") || contains(frame.file, "pinned_memory") ||
         contains(source, ".pin_memory(") || contains(source, "pin_memory=True");
}

void on_driver_error(Findings& findings, const Match& match) {
  static const Pattern host_call("HostAlloc|HostRegister|MallocHost");
  Failure& failure = begin_raised(findings, Evidence::kBare);
  const std::string_view near = match.before.substr(match.before.size() / 2);
  if (findings.in_pin_thread || was_pinning(failure.traceback) || RE2::PartialMatch(near, host_call) ||
      RE2::PartialMatch(match.groups[0], host_call)) {
    failure.device = kHost;
    failure.evidence = Evidence::kLibrary;
  }
}

void on_pinning_error(Findings& findings, const Match&) { begin_raised(findings, Evidence::kLibrary).device = kHost; }

void on_sized_driver_error(Findings& findings, const Match& match) {
  Failure& failure = begin_raised(findings, Evidence::kBare);
  failure.request = match.size(0);
  failure.device = match.device(1);
}

std::string library_before(const Match& match) {
  constexpr const char* kLibraries[][2] = {{"CUBLAS", "cuBLAS"},     {"CUDNN", "cuDNN"},   {"CUSOLVER", "cuSOLVER"},
                                           {"CUSPARSE", "cuSPARSE"}, {"CURAND", "cuRAND"}, {"CUFFT", "cuFFT"},
                                           {"CUTENSOR", "cuTENSOR"}};
  for (const auto& [prefix, name] : kLibraries) {
    if (match.before.ends_with(prefix)) return name;
  }
  return {};
}

void on_library_status(Findings& findings, const Match& match, const std::string& stem) {
  const std::string library = library_before(match);
  if (library.empty()) return;
  const bool is_shortage = contains(stem + match.text(0), "ALLOC");
  Failure& failure = begin_raised(findings, is_shortage ? Evidence::kLibrary : Evidence::kSuspect);
  failure.stated.set_library(library);
  failure.call = match.has(1) ? match.text(1) : library;
  failure.error = is_shortage ? kOutOfMemory : kUnknownError;
  failure.error_name = std::string(match.before.substr(match.before.size() - library.size())) + stem + match.text(0);
}

// NCCL says it in several lines, and PyTorch repeats the last of them.
Failure& nccl_failure(Findings& findings, const Match& match) {
  static const Pattern gpu(R"(\[(\d{1,3})\][\w/.]+:\d+NCCLWARN$)");
  Failure* failure = findings.find([](const Failure& candidate) { return candidate.stated.library() == "NCCL"; });
  if (failure == nullptr) {
    failure = &findings.begin(Evidence::kLibrary);
    failure->stated.set_library("NCCL");
    failure->call = "NCCL";
  }
  if (!failure->device) failure->device = match.preceding(gpu).device(0);
  findings.raise(*failure);
  return *failure;
}

void on_mention(Findings& findings, const Match&) { begin_raised(findings, Evidence::kMention); }
void on_ram(Findings& findings, const Match&) { findings.begin(Evidence::kOrdinaryRam); }

constexpr Rule kLibraryRules[] = {
    {"Out of memory allocating", R"({size}(?: \(allocated so far: {size}(?:, limit set to: {size})?)?)",
     [](Findings& findings, const Match& match) {
       // XLA's CPU backend has the same words.
       if (match.before.ends_with("RESOURCE_EXHAUSTED:")) return on_ram(findings, match);
       Failure& failure = begin_cupy(findings, match);
       if (match.has(1)) failure.stated.set_reserved(match.bytes(1));
       failure.limit = match.bytes(2);
     }},
    {"out of memory to allocate", R"({size}(?: \(total {size})?)",
     [](Findings& findings, const Match& match) {
       Failure& failure = begin_cupy(findings, match);
       if (match.has(1) && match.bytes(1) >= match.bytes(0))
         failure.stated.set_reserved(match.bytes(1) - match.bytes(0));
     }},

    {"_STATUS_",
     R"((ALLOC_FAILED|(?:INTERNAL_ERROR_DEVICE_)?ALLOCATION_FAILED|NOT_INITIALIZED|INTERNAL_ERROR)(?: when calling (\w{1,60})\()?)",
     [](Findings& findings, const Match& match) { on_library_status(findings, match, "_STATUS_"); }},
    {"_ALLOC_FAILED", "",
     [](Findings& findings, const Match& match) { on_library_status(findings, match, "_ALLOC_FAILED"); }},
    {"Memory usage:", "{size} free, {size} total",
     [](Findings& findings, const Match& match) {
       Failure* failure = findings.find([](const Failure& candidate) { return !candidate.stated.library().empty(); });
       if (failure == nullptr) return;
       failure->stated.set_free_bytes(match.bytes(0));
       failure->total = match.bytes(1);
     }},
    {"Cuda failure", R"((\d* out of memory)?)",
     [](Findings& findings, const Match& match) {
       findings.nccl_saw_other_error = !match.has(0);
       if (match.has(0)) nccl_failure(findings, match);
     }},
    {"Failed to CUDA", "(?:(host alloc)|[cm]alloc(?: async)?) {size}",
     [](Findings& findings, const Match& match) {
       if (findings.nccl_saw_other_error) return;
       Failure& failure = nccl_failure(findings, match);
       if (failure.request) return;
       failure.request = match.size(1);
       if (match.has(0)) failure.device = kHost;
     }},

    {"allocating", "{size} on device {number}: cudaMalloc failed: out of memory", on_sized_driver_error},
    {"Failed to allocate memory for requested buffer of size", "{last}", on_sized_driver_error},
    {"HostAlloc failed", "", on_pinning_error},
    {"MallocHost failed", "", on_pinning_error},
    {"cuda runtime error (2)", R"(: out of memory(?: at ([\w/.:-]{1,300}?)\.(?:cpp|cu|h))?)", on_driver_error},
    {"CUDA error: out of memory", "", on_driver_error},
    {"CUDA Error: out of memory", "", on_driver_error},
    {"CUDA driver error: out of memory", "", on_driver_error},
    {"failed: out of memory", "", on_driver_error},
    {"(2 vs. 0) out of memory", "", on_driver_error},
    {"cudaErrorMemoryAllocation", "", on_driver_error},
    {":CUDA_ERROR_OUT_OF_MEMORY", "", on_driver_error},
    {"results in CUDA_ERROR_OUT_OF_MEMORY", "", on_driver_error},

    {"CUDA out of memory", "", on_mention},
    {"CUDA_ERROR_OUT_OF_MEMORY", "", on_mention},
    {"Out of memory error on GPU", "", on_mention},
    {"ResourceExhaustedError", "", on_mention},
    {"cuda.OutOfMemoryError", "", on_mention},
    {"torch.OutOfMemoryError", "", on_mention},
    {"DefaultCPUAllocator:", "", on_ram},
    {"MemoryError: Unable to allocate", "", on_ram},
    {"oom-kill event", "", on_ram},
    {"oom_kill event", "", on_ram},
};

}  // namespace

std::span<const Rule> library_rules() { return kLibraryRules; }

}  // namespace whyoom::importers::logs
