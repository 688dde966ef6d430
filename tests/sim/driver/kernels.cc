// Modules, libraries and launches. A kernel does nothing, but its code and its stack take memory.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "tests/sim/driver/driver.h"

struct CUfunc_st {
  CUmodule module;
  const char* name;
};

// Also serves as a library, which is a module that loads into each context at its first launch there.
struct CUmod_st {
  uint32_t id = 0;
  uint64_t stack = 0;
  std::map<std::string, CUfunc_st> functions;
  std::map<uint64_t, CUcontext> contexts;                       // Those that it is loaded into, by id.
  std::atomic<uint64_t> last_context_ids[sim::kMaxCards] = {};  // Spares a launch the lock.
};

namespace sim::driver {
namespace {

std::atomic<uint32_t> last_module_id;

uint64_t ModuleCost() { return GetOptions().context / 512 / 4096 * 4096; }

// PTX declares a kernel's stack as `__local_depot0[BYTES]`. Binary images end at a zero byte long before any such text.
uint64_t StackOf(const void* image) {
  uint64_t largest = 0;
  for (const char* at = static_cast<const char*>(image); (at = strstr(at, "__local_depot"));) {
    at += strspn(at, "_abcdefghijklmnopqrstuvwxyz0123456789");
    if (*at == '[') largest = std::max<uint64_t>(largest, strtoull(at + 1, nullptr, 10));
  }
  return largest;
}

CUmodule NewModule(const void* image) {
  auto* module = new CUmod_st;
  module->id = ++last_module_id;
  module->stack = StackOf(image);
  return module;
}

CUresult Load(CUmodule module, CUcontext context) {
  if (module->last_context_ids[context->device] == context->id) return CUDA_SUCCESS;
  {
    const Lock lock;
    if (module->contexts.contains(context->id)) return CUDA_SUCCESS;
    if (const CUresult error = TakeOverhead(context, ModuleCost())) return error;
    module->contexts[context->id] = context;
    module->last_context_ids[context->device] = context->id.load();
  }
  if (Tracer* tracer = ActiveTracer()) tracer->Resource(ResourceEvent::kModuleLoaded, context, module->id);
  return CUDA_SUCCESS;
}

CUresult Launch(CUfunction function, CUstream stream) {
  CUcontext context = ContextOf(stream);
  if (const CUresult error = CheckContext(context)) return error;
  if (!function) return CUDA_ERROR_INVALID_HANDLE;
  if (const CUresult error = Load(function->module, context)) return error;
  if (const CUresult error = GrowStack(context, function->module->stack)) return error;
  if (Capture* capture = CaptureOf(stream)) {
    CaptureWork(*capture);
  } else if (Tracer* tracer = ActiveTracer()) {
    tracer->Kernel(Call::Current().traced(), function->name, context->device, ResolveStream(stream).id);
  }
  return CUDA_SUCCESS;
}

}  // namespace

namespace api {

CUresult ModuleLoadData(CUmodule* out, const void* image) {
  if (const CUresult error = CheckContext()) return error;
  if (!out || !image) return CUDA_ERROR_INVALID_VALUE;
  CUmodule module = NewModule(image);
  if (const CUresult error = Load(module, CurrentContext())) {
    delete module;
    return error;
  }
  return Answer(out, module);
}

CUresult ModuleLoadDataEx(CUmodule* module, const void* image, unsigned, CUjit_option*, void**) {
  return ModuleLoadData(module, image);
}

CUresult ModuleLoadFatBinary(CUmodule* module, const void* image) { return ModuleLoadData(module, image); }

CUresult ModuleLoad(CUmodule* module, const char* path) {
  FILE* file = path ? fopen(path, "re") : nullptr;
  if (!file) return CUDA_ERROR_FILE_NOT_FOUND;
  std::string image;
  for (int byte = 0; (byte = getc(file)) > 0;) image += static_cast<char>(byte);
  fclose(file);
  return ModuleLoadData(module, image.c_str());
}

CUresult ModuleUnload(CUmodule module) {
  if (!module) return CUDA_ERROR_INVALID_HANDLE;
  for (const auto& [id, context] : module->contexts) {
    if (context->id != id) continue;
    if (Tracer* tracer = ActiveTracer()) tracer->Resource(ResourceEvent::kModuleUnloading, context, module->id);
    const Lock lock;
    GiveOverhead(context, ModuleCost());
  }
  delete module;
  return CUDA_SUCCESS;
}

CUresult ModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  if (!module || !name) return CUDA_ERROR_INVALID_VALUE;
  const Lock lock;
  auto& [kept_name, found] = *module->functions.try_emplace(name).first;
  if (!found.module) found = {module, kept_name.c_str()};
  return Answer(function, &found);
}

// XLA keeps its constants in a module. They are part of its cost, so they all share an address.
CUresult ModuleGetGlobal(CUdeviceptr* address, size_t* bytes, CUmodule module, const char*) {
  if (!module) return CUDA_ERROR_INVALID_HANDLE;
  const Lock lock;
  static const uint64_t globals = TakeAddresses(0, kPage);
  if (address) *address = globals;
  if (bytes) *bytes = kPage;
  return CUDA_SUCCESS;
}

CUresult LibraryLoadData(CUlibrary* library, const void* image, CUjit_option*, void**, unsigned, CUlibraryOption*,
                         void**, unsigned) {
  if (!library || !image) return CUDA_ERROR_INVALID_VALUE;
  return Answer(library, reinterpret_cast<CUlibrary>(NewModule(image)));
}

CUresult LibraryUnload(CUlibrary library) { return ModuleUnload(reinterpret_cast<CUmodule>(library)); }

CUresult LibraryGetKernel(CUkernel* kernel, CUlibrary library, const char* name) {
  return ModuleGetFunction(reinterpret_cast<CUfunction*>(kernel), reinterpret_cast<CUmodule>(library), name);
}

CUresult KernelGetFunction(CUfunction* function, CUkernel kernel) {
  if (const CUresult error = CheckContext()) return error;
  if (const CUresult error = Answer(function, reinterpret_cast<CUfunction>(kernel))) return error;
  return kernel ? Load((*function)->module, CurrentContext()) : CUDA_ERROR_INVALID_HANDLE;
}

CUresult FuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  if (!function) return CUDA_ERROR_INVALID_HANDLE;
  switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return Answer(value, 1024);
    case CU_FUNC_ATTRIBUTE_NUM_REGS:
      return Answer(value, 32);
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION:
      return Answer(value, 80);
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES:
      return Answer(value, static_cast<int>(function->module->stack));
    default:
      return Answer(value, 0);
  }
}

CUresult FuncSetAttribute(CUfunction function, CUfunction_attribute, int) {
  return function ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult FuncSetCacheConfig(CUfunction function, CUfunc_cache) {
  return function ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult OccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction, int threads, size_t) {
  return threads > 0 ? Answer(blocks, std::min(kThreadsPerMultiprocessor / threads, 32)) : CUDA_ERROR_INVALID_VALUE;
}

CUresult LaunchKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                      CUstream stream, void**, void**) {
  return Launch(function, stream);
}

CUresult LaunchCooperativeKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                                 unsigned, CUstream stream, void**) {
  return Launch(function, stream);
}

CUresult LaunchKernelEx(const CUlaunchConfig* configuration, CUfunction function, void**, void**) {
  return configuration ? Launch(function, configuration->hStream) : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace api
}  // namespace sim::driver
