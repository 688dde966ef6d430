// Contexts, and the memory that they take with no allocation call.
#include <algorithm>

#include "tests/sim/driver/driver.h"

namespace sim::driver {
namespace {

// A plain array, since exit handlers call CUDA after the main thread's thread_local destructors have run.
constexpr int kMaxDepth = 64;
thread_local CUcontext stack[kMaxDepth];
thread_local int depth;

uint64_t last_context_id;

CUctx_st& Primary(int device) { return Global<std::array<CUctx_st, kMaxCards>>()[device]; }

void Notify(ResourceEvent event, CUcontext context) {
  if (Tracer* tracer = ActiveTracer()) tracer->Resource(event, context, 0);
}

CUresult Activate(CUcontext context, int device) {
  {
    const Lock lock;
    if (context->id) return CUDA_SUCCESS;
    context->device = device;
    if (const CUresult error = TakeOverhead(context, GetOptions().context)) return error;
    context->id = ++last_context_id;
  }
  Notify(ResourceEvent::kContextCreated, context);
  return CUDA_SUCCESS;
}

void Deactivate(CUcontext context) {
  if (!context->id) return;
  Notify(ResourceEvent::kContextDestroying, context);
  const Lock lock;
  FreeBlocksOf(context);
  FreeArraysOf(context);
  GiveOverhead(context, context->overhead);
  context->stack = kDefaultStack;
  context->id = 0;
}

// Every thread that the card can hold gets a stack. The default size is part of the context's own cost.
uint64_t StackCost(uint64_t bytes) {
  return (std::max(bytes, kDefaultStack) - kDefaultStack) * kMultiprocessors * kThreadsPerMultiprocessor;
}

CUresult ResizeStack(CUcontext context, uint64_t bytes) {
  const uint64_t held = StackCost(context->stack);
  const uint64_t needed = StackCost(bytes);
  if (needed < held) GiveOverhead(context, held - needed);
  if (needed > held) {
    if (const CUresult error = TakeOverhead(context, needed - held)) return error;
  }
  context->stack = bytes;
  return CUDA_SUCCESS;
}

}  // namespace

CUcontext CurrentContext() { return depth ? stack[depth - 1] : nullptr; }

CUresult CheckContext(CUcontext context) {
  if (!context) return CUDA_ERROR_INVALID_CONTEXT;
  return context->id ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult GrowStack(CUcontext context, uint64_t bytes) {
  if (bytes <= context->stack) return CUDA_SUCCESS;
  const Lock lock;
  return ResizeStack(context, std::max<uint64_t>(bytes, context->stack));
}

namespace api {

CUresult CtxGetCurrent(CUcontext* context) { return Answer(context, CurrentContext()); }

CUresult CtxPushCurrent(CUcontext context) {
  if (!context || depth == kMaxDepth) return CUDA_ERROR_INVALID_VALUE;
  stack[depth++] = context;
  return CUDA_SUCCESS;
}

CUresult CtxPopCurrent(CUcontext* context) {
  if (depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (context) *context = CurrentContext();
  --depth;
  return CUDA_SUCCESS;
}

CUresult CtxSetCurrent(CUcontext context) {
  if (depth) --depth;
  return context ? CtxPushCurrent(context) : CUDA_SUCCESS;
}

CUresult CtxCreate(CUcontext* out, unsigned flags, CUdevice device) {
  if (!out) return CUDA_ERROR_INVALID_VALUE;
  if (!IsDevice(device)) return CUDA_ERROR_INVALID_DEVICE;
  auto* context = new CUctx_st;
  context->flags = flags;
  if (const CUresult error = Activate(context, device)) {
    delete context;
    return error;
  }
  *out = context;
  return CtxPushCurrent(context);
}

CUresult CtxCreate(CUcontext* out, CUexecAffinityParam*, int, unsigned flags, CUdevice device) {
  return CtxCreate(out, flags, device);
}

CUresult CtxCreate(CUcontext* out, CUctxCreateParams*, unsigned flags, CUdevice device) {
  return CtxCreate(out, flags, device);
}

CUresult CtxDestroy(CUcontext context) {
  if (const CUresult error = CheckContext(context)) return error;
  if (context == &Primary(context->device)) return CUDA_ERROR_INVALID_CONTEXT;
  Deactivate(context);
  if (context == CurrentContext()) --depth;
  return CUDA_SUCCESS;
}

CUresult DevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  if (!IsDevice(device)) return CUDA_ERROR_INVALID_DEVICE;
  if (const CUresult error = Activate(&Primary(device), device)) return error;
  const Lock lock;
  ++Primary(device).retains;
  return Answer(context, &Primary(device));
}

CUresult DevicePrimaryCtxRelease(CUdevice device) {
  if (!IsDevice(device)) return CUDA_ERROR_INVALID_DEVICE;
  {
    const Lock lock;
    if (Primary(device).retains == 0) return CUDA_ERROR_INVALID_CONTEXT;
    if (--Primary(device).retains > 0) return CUDA_SUCCESS;
  }
  Deactivate(&Primary(device));
  return CUDA_SUCCESS;
}

CUresult DevicePrimaryCtxReset(CUdevice device) {
  if (!IsDevice(device)) return CUDA_ERROR_INVALID_DEVICE;
  Deactivate(&Primary(device));
  return CUDA_SUCCESS;
}

CUresult DevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  if (!IsDevice(device)) return CUDA_ERROR_INVALID_DEVICE;
  if (flags) *flags = Primary(device).flags;
  return Answer(active, Primary(device).id != 0);
}

CUresult DevicePrimaryCtxSetFlags(CUdevice device, unsigned flags) {
  if (!IsDevice(device)) return CUDA_ERROR_INVALID_DEVICE;
  Primary(device).flags = flags;
  return CUDA_SUCCESS;
}

CUresult CtxGetDevice(CUdevice* device, CUcontext context) {
  if (!context) context = CurrentContext();
  return context ? Answer(device, context->device) : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult CtxGetDevice(CUdevice* device) { return CtxGetDevice(device, nullptr); }

CUresult CtxGetId(CUcontext context, unsigned long long* id) {
  if (!context) context = CurrentContext();
  if (const CUresult error = CheckContext(context)) return error;
  return Answer(id, context->id);
}

CUresult CtxGetFlags(unsigned* flags) {
  if (const CUresult error = CheckContext()) return error;
  return Answer(flags, CurrentContext()->flags);
}

CUresult CtxSynchronize(CUcontext context) {
  if (const CUresult error = CheckContext(context ? context : CurrentContext())) return error;
  return Synchronize();
}

CUresult CtxSynchronize() { return CtxSynchronize(nullptr); }

CUresult CtxSetLimit(CUlimit limit, size_t value) {
  constexpr size_t kLargestStack = 512 << 10;
  if (const CUresult error = CheckContext()) return error;
  if (limit != CU_LIMIT_STACK_SIZE) return CUDA_ERROR_UNSUPPORTED_LIMIT;
  if (value > kLargestStack) return CUDA_ERROR_INVALID_VALUE;
  const Lock lock;
  return ResizeStack(CurrentContext(), value);
}

CUresult CtxGetLimit(size_t* value, CUlimit limit) {
  if (const CUresult error = CheckContext()) return error;
  return limit == CU_LIMIT_STACK_SIZE ? Answer(value, CurrentContext()->stack) : CUDA_ERROR_UNSUPPORTED_LIMIT;
}

CUresult CtxGetStreamPriorityRange(int* least, int* greatest) {
  if (least) *least = 0;
  if (greatest) *greatest = -5;
  return CheckContext();
}

CUresult CtxEnablePeerAccess(CUcontext peer, unsigned) { return CheckContext(peer); }

}  // namespace api
}  // namespace sim::driver
