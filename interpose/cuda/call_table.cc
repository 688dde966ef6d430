#include "interpose/cuda/call_table.h"

#include <cupti.h>

#include <cstring>
#include <tuple>

#include "interpose/cuda/handlers.h"
#include "interpose/cuda/ways_in.h"
#include "interpose/export.h"

// X(base name, suffix, version that brought this form, arguments, handler)
// clang-format off
#define WHYOOM_DECLARED_CALLS(X)                                                                  \
  X(cuInit, , 2000, WORDS, Initialise)                                                            \
  X(cuGetProcAddress, , 11030, WORDS, LookUp)                                                     \
  X(cuGetProcAddress, _v2, 12000, WORDS, LookUp)                                                  \
  X(cuMemAlloc, _v2, 3020, WORDS, Alloc<Memory::DEVICE>)                                          \
  X(cuMemAllocPitch, _v2, 3020, WORDS, AllocPitch)                                                \
  X(cuMemAllocManaged, , 6000, WORDS, Alloc<Memory::MANAGED>)                                     \
  X(cuMemFree, _v2, 3020, WORDS, Free<Space::kPointer>)                                           \
  X(cuMemAllocHost, _v2, 3020, WORDS, AllocHost)                                                  \
  X(cuMemHostAlloc, , 2020, WORDS, AllocHost)                                                     \
  X(cuMemFreeHost, , 2000, WORDS, Free<Space::kPinned>)                                           \
  X(cuMemHostRegister, , 4000, WORDS, RegisterHost)                                               \
  X(cuMemHostRegister, _v2, 6050, WORDS, RegisterHost)                                            \
  X(cuMemHostUnregister, , 4000, WORDS, Free<Space::kRegistered>)                                 \
  X(cuArrayCreate, _v2, 3020, WORDS, CreateArray)                                                 \
  X(cuArray3DCreate, _v2, 3020, WORDS, CreateArray3D)                                             \
  X(cuArrayDestroy, , 2000, WORDS, Free<Space::kArray>)                                           \
  X(cuMipmappedArrayCreate, , 5000, WORDS, CreateMipmappedArray)                                  \
  X(cuMipmappedArrayDestroy, , 5000, WORDS, Free<Space::kArray>)                                  \
  X(cuMemAllocAsync, , 11020, WORDS, AllocAsync)                                                  \
  X(cuMemAllocAsync, _ptsz, 11020, WORDS, AllocAsync)                                             \
  X(cuMemAllocFromPoolAsync, , 11020, WORDS, AllocAsync)                                          \
  X(cuMemAllocFromPoolAsync, _ptsz, 11020, WORDS, AllocAsync)                                     \
  X(cuMemFreeAsync, , 11020, WORDS, FreeAsync)                                                    \
  X(cuMemFreeAsync, _ptsz, 11020, WORDS, FreeAsync)                                               \
  X(cuMemPoolTrimTo, , 11020, WORDS, TrimPool)                                                    \
  X(cuMemPoolDestroy, , 11020, WORDS, DestroyPool)                                                \
  X(cuMemCreate, , 10020, WORDS, CreateHandle)                                                    \
  X(cuMemRelease, , 10020, WORDS, Free<Space::kHandle>)                                           \
  X(cuMemRetainAllocationHandle, , 11000, WORDS, RetainHandle)                                    \
  X(cuMemImportFromShareableHandle, , 10020, WORDS, ImportHandle)                                 \
  X(cuMemMap, , 10020, WORDS, Map)                                                                \
  X(cuMemUnmap, , 10020, WORDS, Unmap)                                                            \
  X(cuIpcOpenMemHandle, , 4010, IPC_HANDLE, OpenIpc)                                              \
  X(cuIpcOpenMemHandle, _v2, 11000, IPC_HANDLE, OpenIpc)                                          \
  X(cuIpcCloseMemHandle, , 4010, WORDS, Free<Space::kIpc>)                                        \
  X(cuMemPoolImportPointer, , 11020, WORDS, ImportPoolPointer)                                    \
  X(cuExternalMemoryGetMappedBuffer, , 10000, WORDS, MapExternalBuffer)                           \
  X(cuExternalMemoryGetMappedMipmappedArray, , 10000, WORDS, MapExternalArray)                    \
  X(cuGraphAddMemAllocNode, , 11040, WORDS, AddAllocNode)                                         \
  X(cuGraphAddNode, , 12020, WORDS, AddNode)                                                      \
  X(cuGraphAddNode, _v2, 12030, WORDS, AddNode)                                                   \
  X(cuGraphInstantiateWithFlags, , 11040, WORDS, RunGraph)                                        \
  X(cuGraphInstantiateWithParams, , 12000, WORDS, RunGraph)                                       \
  X(cuGraphInstantiateWithParams, _ptsz, 12000, WORDS, RunGraph)                                  \
  X(cuGraphUpload, , 11010, WORDS, RunGraph)                                                      \
  X(cuGraphUpload, _ptsz, 11010, WORDS, RunGraph)                                                 \
  X(cuGraphLaunch, , 10000, WORDS, RunGraph)                                                      \
  X(cuGraphLaunch, _ptsz, 10000, WORDS, RunGraph)                                                 \
  X(cuDeviceGraphMemTrim, , 11040, WORDS, TrimGraphs)                                             \
  X(cuCtxCreate, _v2, 3020, WORDS, CreateContext<false>)                                          \
  X(cuCtxCreate, _v3, 11040, WORDS, CreateContext<false>)                                         \
  X(cuCtxCreate, _v4, 12050, WORDS, CreateContext<false>)                                         \
  X(cuCtxDestroy, , 2000, WORDS, DestroyContext)                                                  \
  X(cuCtxDestroy, _v2, 4000, WORDS, DestroyContext)                                               \
  X(cuDevicePrimaryCtxRetain, , 7000, WORDS, CreateContext<true>)                                 \
  X(cuDevicePrimaryCtxRelease, , 7000, WORDS, ReleasePrimaryContext<false>)                       \
  X(cuDevicePrimaryCtxRelease, _v2, 11000, WORDS, ReleasePrimaryContext<false>)                   \
  X(cuDevicePrimaryCtxReset, , 7000, WORDS, ReleasePrimaryContext<true>)                          \
  X(cuDevicePrimaryCtxReset, _v2, 11000, WORDS, ReleasePrimaryContext<true>)                      \
  X(cuCtxSetLimit, , 3010, WORDS, GrowContext)                                                    \
  X(cuModuleLoad, , 2000, WORDS, GrowContext)                                                     \
  X(cuModuleLoadData, , 2000, WORDS, GrowContext)                                                 \
  X(cuModuleLoadDataEx, , 2010, WORDS, GrowContext)                                               \
  X(cuModuleLoadFatBinary, , 2000, WORDS, GrowContext)                                            \
  X(cuLibraryGetModule, , 12000, WORDS, MayRunOut)                                                \
  X(cuStreamCreate, , 2000, WORDS, MayRunOut)                                                     \
  X(cuStreamCreateWithPriority, , 5050, WORDS, MayRunOut)                                         \
  X(cuCoredumpRegisterCompleteCallback, , 13020, WORDS, MayRunOut)                                \
  X(cuCoredumpRegisterStartCallback, , 13020, WORDS, MayRunOut)                                   \
  X(cuCtxEnablePeerAccess, , 4000, WORDS, MayRunOut)                                              \
  X(cuDeviceGetNvSciSyncAttributes, , 10020, WORDS, MayRunOut)                                    \
  X(cuFuncLoad, , 12040, WORDS, MayRunOut)                                                        \
  X(cuGraphBatchMemOpNodeSetParams, , 11070, WORDS, MayRunOut)                                    \
  X(cuGraphClone, , 10000, WORDS, MayRunOut)                                                      \
  X(cuGraphCreate, , 10000, WORDS, MayRunOut)                                                     \
  X(cuGraphEventRecordNodeSetEvent, , 11010, WORDS, MayRunOut)                                    \
  X(cuGraphEventWaitNodeSetEvent, , 11010, WORDS, MayRunOut)                                      \
  X(cuGraphExternalSemaphoresSignalNodeSetParams, , 11020, WORDS, MayRunOut)                      \
  X(cuGraphExternalSemaphoresWaitNodeSetParams, , 11020, WORDS, MayRunOut)                        \
  X(cuGreenCtxCreate, , 12040, WORDS, MayRunOut)                                                  \
  X(cuGreenCtxStreamCreate, , 12050, WORDS, MayRunOut)                                            \
  X(cuImportExternalMemory, , 10000, WORDS, MayRunOut)                                            \
  X(cuIpcGetEventHandle, , 4010, WORDS, MayRunOut)                                                \
  X(cuIpcGetMemHandle, , 4010, WORDS, MayRunOut)                                                  \
  X(cuKernelSetCacheConfig, , 12000, WORDS, MayRunOut)                                            \
  X(cuLibraryGetKernel, , 12000, WORDS, MayRunOut)                                                \
  X(cuLibraryLoadData, , 12000, WORDS_8, MayRunOut)                                               \
  X(cuLibraryLoadFromFile, , 12000, WORDS_8, MayRunOut)                                           \
  X(cuLinkAddData, , 5050, WORDS_8, MayRunOut)                                                    \
  X(cuLinkAddData, _v2, 6050, WORDS_8, MayRunOut)                                                 \
  X(cuLinkAddFile, , 5050, WORDS, MayRunOut)                                                      \
  X(cuLinkAddFile, _v2, 6050, WORDS, MayRunOut)                                                   \
  X(cuLinkComplete, , 5050, WORDS, MayRunOut)                                                     \
  X(cuLinkCreate, , 5050, WORDS, MayRunOut)                                                       \
  X(cuLinkCreate, _v2, 6050, WORDS, MayRunOut)                                                    \
  X(cuMemAddressReserve, , 10020, WORDS, MayRunOut)                                               \
  X(cuMemPoolCreate, , 11020, WORDS, MayRunOut)                                                   \
  X(cuMemPoolExportPointer, , 11020, WORDS, MayRunOut)                                            \
  X(cuMemPoolExportToShareableHandle, , 11020, WORDS, MayRunOut)                                  \
  X(cuMemPoolImportFromShareableHandle, , 11020, WORDS, MayRunOut)                                \
  X(cuMemPoolSetAccess, , 11020, WORDS, MayRunOut)                                                \
  X(cuMemSetAccess, , 10020, WORDS, MayRunOut)                                                    \
  X(cuMulticastAddDevice, , 12010, WORDS, MayRunOut)                                              \
  X(cuMulticastBindAddr, , 12010, WORDS, MayRunOut)                                               \
  X(cuMulticastBindAddr, _v2, 13010, WORDS, MayRunOut)                                            \
  X(cuMulticastBindMem, , 12010, WORDS, MayRunOut)                                                \
  X(cuMulticastBindMem, _v2, 13010, WORDS_7, MayRunOut)                                           \
  X(cuMulticastCreate, , 12010, WORDS, MayRunOut)                                                 \
  X(cuEventCreate, , 2000, WORDS, Frequent)                                                       \
  X(cuGraphKernelNodeSetParams, , 10000, WORDS, Frequent)                                         \
  X(cuGraphKernelNodeSetParams, _v2, 12000, WORDS, Frequent)                                      \
  X(cuKernelSetAttribute, , 12000, WORDS, Frequent)                                               \
  X(cuStreamGetDevice, , 12080, WORDS, Frequent)                                                  \
  X(cuStreamGetDevice, _ptsz, 12080, WORDS, Frequent)                                             \
  X(cuStreamGetFlags, , 5050, WORDS, Frequent)                                                    \
  X(cuStreamGetFlags, _ptsz, 7000, WORDS, Frequent)                                               \
  X(cuStreamGetPriority, , 5050, WORDS, Frequent)                                                 \
  X(cuStreamGetPriority, _ptsz, 7000, WORDS, Frequent)                                            \
  X(cuModuleGetFunction, , 2000, WORDS, Frequent)                                                 \
  X(cuKernelGetFunction, , 12000, WORDS, Frequent)                                                \
  X(cuLaunchKernel, , 4000, WORDS_11, Frequent)                                                   \
  X(cuLaunchKernel, _ptsz, 7000, WORDS_11, Frequent)                                              \
  X(cuLaunchKernelEx, , 11060, WORDS, Frequent)                                                   \
  X(cuLaunchKernelEx, _ptsz, 11060, WORDS, Frequent)                                              \
  X(cuLaunchCooperativeKernel, , 9000, WORDS_10, Frequent)                                        \
  X(cuLaunchCooperativeKernel, _ptsz, 9000, WORDS_10, Frequent)

// The headers that whyoom is built with do not have these, so CUPTI's ids for them are not known.
#define WHYOOM_NEWER_CALLS(X)                                                                     \
  X(cuGraphAddNode, _v3, 13040, WORDS, AddNode)                                                   \
  X(cuLogicalEndpointBindAddr, , 13030, WORDS, MayRunOut)                                         \
  X(cuLogicalEndpointBindMem, , 13030, WORDS_7, MayRunOut)                                        \
  X(cuLogicalEndpointCreate, , 13030, WORDS, MayRunOut)                                           \
  X(cuLogicalEndpointExport, , 13030, WORDS, MayRunOut)                                           \
  X(cuLogicalEndpointGetLimits, , 13030, WORDS, MayRunOut)                                        \
  X(cuLogicalEndpointIdRelease, , 13030, WORDS, MayRunOut)                                        \
  X(cuLogicalEndpointIdReserve, , 13030, WORDS, MayRunOut)                                        \
  X(cuLogicalEndpointImport, , 13030, WORDS, MayRunOut)                                           \
  X(cuLogicalEndpointQuery, , 13030, WORDS, MayRunOut)                                            \
  X(cuLogicalEndpointUnbind, , 13030, WORDS, MayRunOut)

#define WHYOOM_DRIVER_CALLS(X) WHYOOM_DECLARED_CALLS(X) WHYOOM_NEWER_CALLS(X)

#define WHYOOM_WORDS_TYPES Word, Word, Word, Word, Word, Word
#define WHYOOM_WORDS_PARAMETERS (Word a, Word b, Word c, Word d, Word e, Word f)
#define WHYOOM_WORDS_ARGUMENTS (a, b, c, d, e, f)
// Arguments past the sixth are on the caller's stack, so their number must be exact.
#define WHYOOM_WORDS_7_TYPES WHYOOM_WORDS_TYPES, Word
#define WHYOOM_WORDS_7_PARAMETERS (Word a, Word b, Word c, Word d, Word e, Word f, Word g)
#define WHYOOM_WORDS_7_ARGUMENTS (a, b, c, d, e, f, g)
#define WHYOOM_WORDS_8_TYPES WHYOOM_WORDS_7_TYPES, Word
#define WHYOOM_WORDS_8_PARAMETERS (Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h)
#define WHYOOM_WORDS_8_ARGUMENTS (a, b, c, d, e, f, g, h)
#define WHYOOM_WORDS_10_TYPES WHYOOM_WORDS_TYPES, Word, Word, Word, Word
#define WHYOOM_WORDS_10_PARAMETERS (Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j)
#define WHYOOM_WORDS_10_ARGUMENTS (a, b, c, d, e, f, g, h, i, j)
#define WHYOOM_WORDS_11_TYPES WHYOOM_WORDS_10_TYPES, Word
#define WHYOOM_WORDS_11_PARAMETERS \
  (Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k)
#define WHYOOM_WORDS_11_ARGUMENTS (a, b, c, d, e, f, g, h, i, j, k)
#define WHYOOM_IPC_HANDLE_TYPES Word, CUipcMemHandle, Word
#define WHYOOM_IPC_HANDLE_PARAMETERS (Word a, CUipcMemHandle b, Word c)
#define WHYOOM_IPC_HANDLE_ARGUMENTS (a, b, c)
// clang-format on

namespace whyoom::interpose {
namespace {

using namespace handlers;

struct Initialise {
  static constexpr Role kRole = Role::kInitialise;
};

struct MayRunOut {
  static constexpr Role kRole = Role::kMayRunOut;
};

struct Frequent : MayRunOut {
  static constexpr Role kRole = Role::kFrequent;
};

struct LookUp {
  static constexpr Role kRole = Role::kLookUp;
  static void after(const auto& p, Call& call) {
    if (call.succeeded() && *p.pfn != nullptr) *p.pfn = wrap_entry_point(p.symbol, p.cudaVersion, p.flags, *p.pfn);
  }
};

enum RowIndex : size_t {
#define WHYOOM_INDEX(base, suffix, ...) k_##base##suffix,
  WHYOOM_DRIVER_CALLS(WHYOOM_INDEX)
};

// Becomes whichever type the parameter has.
struct Argument {
  Word word;
  template <class T>
  operator T() const {
    T value;
    std::memcpy(static_cast<void*>(&value), &word, sizeof(T));  // NOLINT(bugprone-sizeof-expression)
    return value;
  }
};
Argument as_argument(Word word) { return {word}; }
CUipcMemHandle as_argument(const CUipcMemHandle& handle) { return handle; }

// Fills the struct with as many arguments as it has fields.
template <class Parameters, size_t... used>
Parameters pack(const auto& arguments, std::index_sequence<used...> /*unused*/) {
  if constexpr (requires { Parameters{as_argument(std::get<used>(arguments))...}; }) {
    return Parameters{as_argument(std::get<used>(arguments))...};
  } else {
    return pack<Parameters>(arguments, std::make_index_sequence<sizeof...(used) - 1>());
  }
}

template <class Real>
CUresult call_and_record_refusal(const DriverCall& row, const Real& real) {
  const CUresult result = [&] {
    const recorder::ScopedSlot recorded_here(recorder::thread_slots.in_brief_wrapper, true);
    return real();
  }();
  return result == CUDA_ERROR_OUT_OF_MEMORY ? WrappedCall(row, nullptr).finish(result) : result;
}

template <size_t index, class Parameters, class Handler, class... Arguments>
struct Row {
  [[gnu::noinline]] static CUresult intercept(size_t copy, Arguments... arguments) {
    DriverCall& row = driver_calls()[index];
    const auto real = reinterpret_cast<CUresult (*)(Arguments...)>(real_function(row, copy));
    if (real == nullptr) return CUDA_ERROR_NOT_INITIALIZED;
    if constexpr (std::is_base_of_v<MayRunOut, Handler>) {
      return call_and_record_refusal(row, [&] { return real(arguments...); });
    } else {
      const auto parameters = pack<Parameters>(std::tie(arguments...), std::index_sequence_for<Arguments...>());
      WrappedCall call(row, &parameters);
      return call.finish(real(arguments...));
    }
  }

  template <size_t copy>
  static CUresult wrapper(Arguments... arguments) {
    return intercept(copy, arguments...);
  }

  static void* wrapper_for(size_t copy) {
    constexpr std::array<CUresult (*)(Arguments...), DriverCall::kCopies> kWrappers{wrapper<0>, wrapper<1>, wrapper<2>,
                                                                                    wrapper<3>};
    return reinterpret_cast<void*>(kWrappers[copy]);
  }

  static void before(const void* parameters, Call& call) {
    const auto* typed = static_cast<const Parameters*>(parameters);
    if constexpr (requires { Handler::before(*typed, call); }) Handler::before(*typed, call);
  }

  static void after(const void* parameters, Call& call) {
    const auto* typed = static_cast<const Parameters*>(parameters);
    if constexpr (requires { Handler::after(*typed, call); }) Handler::after(*typed, call);
  }

  static constexpr DriverCall describe(const char* name, const char* base_name, int version, uint32_t callback_id) {
    Role role = Role::kMemory;
    if constexpr (requires { Handler::kRole; }) role = Handler::kRole;
    return {name, base_name, version, callback_id, role, before, after, wrapper_for};
  }
};

#define WHYOOM_ROW_TYPE(base, suffix, version, arguments, handler) \
  using Row_##base##suffix = Row<k_##base##suffix, base##suffix##_params, handler, WHYOOM_##arguments##_TYPES>;
WHYOOM_DECLARED_CALLS(WHYOOM_ROW_TYPE)
// Of these handlers only AddNode reads parameters, and they are those of the form before.
#define WHYOOM_NEWER_ROW_TYPE(base, suffix, version, arguments, handler) \
  using Row_##base##suffix = Row<k_##base##suffix, cuGraphAddNode_v2_params, handler, WHYOOM_##arguments##_TYPES>;
WHYOOM_NEWER_CALLS(WHYOOM_NEWER_ROW_TYPE)

#define WHYOOM_ROW(base, suffix, version, ...) \
  Row_##base##suffix::describe(#base #suffix, #base, version, CUPTI_DRIVER_TRACE_CBID_##base##suffix),
#define WHYOOM_NEWER_ROW(base, suffix, version, ...) Row_##base##suffix::describe(#base #suffix, #base, version, 0),
constinit DriverCall rows[] = {WHYOOM_DECLARED_CALLS(WHYOOM_ROW) WHYOOM_NEWER_CALLS(WHYOOM_NEWER_ROW)};

}  // namespace

std::span<DriverCall> driver_calls() { return rows; }

#define WHYOOM_DEFINE_EXPORT(base, suffix, version, arguments, handler)                           \
  WHYOOM_EXPORT(CUresult, export_##base##suffix, WHYOOM_##arguments##_PARAMETERS, #base #suffix); \
  CUresult export_##base##suffix WHYOOM_##arguments##_PARAMETERS {                                \
    return Row_##base##suffix::wrapper<0> WHYOOM_##arguments##_ARGUMENTS;                         \
  }
WHYOOM_DRIVER_CALLS(WHYOOM_DEFINE_EXPORT)

}  // namespace whyoom::interpose
