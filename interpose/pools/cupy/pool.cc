// CuPy's pool is Cython that calls itself directly, so it is followed where Python enters it: MemoryPool.malloc, and
// the end of a PooledMemory. Its segments are the driver blocks that are made during a malloc.
#include "interpose/pools/cupy/pool.h"

#include <cstring>
#include <filesystem>
#include <map>
#include <mutex>

#include "interpose/pools/python_api.h"
#include "recorder/pool.h"
#include "recorder/session/definitions.h"
#include "recorder/session/session.h"
#include "recorder/session/thread.h"
#include "recorder/stacks/peek.h"
#include "trace_format/hash_map.h"

namespace whyoom::interpose::cupy {
namespace {

using python::attribute;
using python::Method;
using python::Object;
using python::Reference;
using recorder::guarded;

constexpr char kFramework[] = "cupy";
constexpr uint64_t kRounding = 512;

// Covers each of Python's calling conventions.
using Entry = Object (*)(Object self, void* arguments, void* count, void* keywords, void* spare);

struct Lent {
  recorder::Pool trace;
  uint64_t address;
  uint64_t size;
};

struct Pools {
  std::mutex mutex;
  WordMap<Lent> lent;  // by PooledMemory object
  // By pool object and device. A pool that borrows from another allocator has no segment, and is left to that one.
  std::map<std::pair<Object, int>, uint16_t> heaps;
  std::map<uint16_t, uint64_t> used;
  std::atomic<int> calls_under_way = 0;
};

Pools& pools() {
  static auto& instance = *new Pools;
  return instance;
}

constinit const python::Api* api = nullptr;
constinit Entry real_malloc = nullptr;
constinit Entry real_free = nullptr;
void (*real_dealloc)(Object) = nullptr;
constinit int malloc_flags = 0;
constinit Object current_stream = nullptr;
constinit Object current_device = nullptr;

struct UnderWay {
  UnderWay() { ++pools().calls_under_way; }
  ~UnderWay() { --pools().calls_under_way; }  // NOLINT(bugprone-exception-escape): the constructor made them
};

uint16_t pool_heap(int device) { return recorder::heap_id(device, Memory::DEVICE, kFramework); }

std::optional<uint64_t> size_argument(void* arguments, void* count) {
  Object size = arguments;
  if ((malloc_flags & Method::kVector) != 0) {
    size = count != nullptr ? *static_cast<Object*>(arguments) : nullptr;
  } else if ((malloc_flags & Method::kTuple) != 0) {
    size = api->tuple_item(arguments, 0);
  }
  return Reference(size != nullptr ? api->to_index(size) : nullptr).number();
}

void record_block(Object pool, Object pointer, const recorder::PoolRequest& request) {
  const Reference memory = attribute(pointer, "mem");
  const auto address = memory.attribute("ptr").number();
  const auto size = memory.attribute("size").number();
  const auto device = memory.attribute("device_id").number();
  if (!address || !size || !device || *size == 0) return;
  const std::pair key(pool, static_cast<int>(*device));
  const std::lock_guard lock(pools().mutex);
  if (request.grown_heap != 0) pools().heaps[key] = request.grown_heap;
  const auto heap = pools().heaps.find(key);
  if (heap == pools().heaps.end()) return;
  const recorder::Pool trace(key.second, heap->second);
  pools().lent[reinterpret_cast<uint64_t>(memory.get())] = {trace, *address, *size};
  pools().used[heap->second] += *size;
  trace.record(
      trace.allocation(request.caller, *address, request.bytes != 0 ? request.bytes : *size, *size, 0, request.lane));
}

// Only a device's single pool, at rest, can be compared.
void audit(Object pool, recorder::Pool& trace) {
  const uint16_t heap = trace.heap();
  const auto theirs = attribute(pool, "used_bytes").call().number();
  const std::lock_guard lock(pools().mutex);
  const auto serving = std::ranges::count_if(pools().heaps, [&](const auto& entry) { return entry.second == heap; });
  if (theirs && serving == 1 && pools().calls_under_way == 1)
    trace.audit(static_cast<int64_t>(*theirs - pools().used[heap]));
}

void record_failure(Object pool, const recorder::PoolRequest& request) {
  const auto device = Reference(api->call(current_device, nullptr)).number();
  if (!device) return;
  recorder::Pool trace(static_cast<int>(*device), Memory::DEVICE, kFramework);
  audit(pool, trace);
  trace.record_refusal(request, request.lane, round_up(request.bytes, kRounding),
                       attribute(pool, "get_limit").call().number().value_or(0));
}

// A session needs the driver, which the pool's own first question would load.
bool begin_recording() {
  if (recorder::state != recorder::State::kIdle) return recorder::recording();
  const python::OwnErrors errors;
  return Reference(api->call(current_device, nullptr)) && recorder::begin_recording();
}

Object on_malloc(Object pool, void* arguments, void* count, void* keywords, void* spare) {
  if (!begin_recording()) return real_malloc(pool, arguments, count, keywords, spare);
  recorder::PoolRequest request{.device_segment_heap = pool_heap};
  guarded([&] {
    const python::OwnErrors errors;
    const auto stream = Reference(api->call(current_stream, nullptr)).attribute("ptr").number();
    request.lane = recorder::this_thread().lane_id(stream.value_or(0), 0, 0);
    request.caller = recorder::this_thread().capture_caller();
    request.bytes = size_argument(arguments, count).value_or(0);
  });
  const UnderWay under_way;
  Object pointer = nullptr;
  {
    const recorder::ScopedSlot slot(recorder::thread_slots.request, &request);
    pointer = real_malloc(pool, arguments, count, keywords, spare);
  }
  guarded([&] {
    const python::OwnErrors errors;
    if (pointer != nullptr) return record_block(pool, pointer, request);
    Object error = errors.jobs_type();
    if (error != nullptr && std::string_view(python::type_name(error)).ends_with("OutOfMemoryError"))
      record_failure(pool, request);
  });
  return pointer;
}

void record_free(Object memory) {
  guarded([&] {
    const std::lock_guard lock(pools().mutex);
    const auto found = pools().lent.find(reinterpret_cast<uint64_t>(memory));
    if (found == pools().lent.end()) return;
    const Lent block = found->second;
    pools().lent.erase(found);
    pools().used[block.trace.heap()] -= block.size;
    block.trace.record_free(block.address);
  });
}

Object on_free(Object memory, void* arguments, void* count, void* keywords, void* spare) {
  const UnderWay under_way;
  record_free(memory);
  return real_free(memory, arguments, count, keywords, spare);
}

void on_dealloc(Object memory) {
  const UnderWay under_way;
  record_free(memory);
  real_dealloc(memory);
}

// The table entry behind a method, which Python reads anew for each call.
Method* find_method(const Reference& type, const char* name) {
  const Reference method = type.attribute(name);
  const std::string_view kind = method ? python::type_name(python::type_of(method.get())) : "";
  const bool plain = kind == "method_descriptor";
  if (!plain && !kind.ends_with("cython_function_or_method")) return nullptr;
  auto* entry =
      recorder::peek<Method*>(reinterpret_cast<uint64_t>(method.get()) + api->object_header + (plain ? 24 : 0));
  return entry != nullptr && std::strcmp(entry->name, name) == 0 ? entry : nullptr;
}

bool hook(const Reference& pool_type, const Reference& memory_type) {
  Method* allocate = find_method(pool_type, "malloc");
  Method* release = find_method(memory_type, "free");
  current_stream = attribute(python::loaded_module("cupy.cuda.stream"), "get_current_stream").release();
  current_device = attribute(python::loaded_module("cupy.cuda.device"), "get_device_id").release();
  if (allocate == nullptr || release == nullptr || current_stream == nullptr || current_device == nullptr) return false;
  auto** dealloc = reinterpret_cast<void (**)(Object)>(static_cast<char*>(memory_type.get()) + api->object_header + 32);
  real_dealloc = std::exchange(*dealloc, on_dealloc);
  malloc_flags = allocate->flags;
  real_free = reinterpret_cast<Entry>(std::exchange(release->function, reinterpret_cast<void*>(on_free)));
  real_malloc = reinterpret_cast<Entry>(std::exchange(allocate->function, reinterpret_cast<void*>(on_malloc)));
  return true;
}

// Returns false while CuPy's own import has not come far enough.
bool try_install() {
  api = python::find_api();
  if (api == nullptr || api->holds_gil() == 0) return false;
  const python::OwnErrors errors;
  Object module = python::loaded_module("cupy.cuda.memory");
  const Reference pool_type = attribute(module, "MemoryPool");
  const Reference memory_type = attribute(module, "PooledMemory");
  const bool importing = attribute(module, "__spec__").attribute("_initializing").number().value_or(0) != 0;
  if (!pool_type || !memory_type || importing) return false;

  const bool followed = hook(pool_type, memory_type);
  const std::string version = attribute(python::loaded_module("cupy._version"), "__version__").text();
  const std::filesystem::path file = attribute(module, "__file__").text();
  recorder::note_framework({kFramework, version, "pool",
                            followed ? "" : "this CuPy's MemoryPool is built in a way that is not known",
                            file.parent_path().parent_path().native()});
  recorder::note_variables(std::array{"CUPY_GPU_MEMORY_LIMIT"});
  return true;
}

}  // namespace

void on_extension_import(const char* symbol) {
  // Other packages have an extension of this name too, so the search ends.
  constexpr int kImportsToWatch = 64;
  static constinit std::atomic<int> imports_left{0};
  static constinit std::atomic<bool> installed{false};
  if (installed || recorder::state == recorder::State::kStopped) return;
  if (std::strcmp(symbol, "PyInit_memory") == 0) {
    imports_left = kImportsToWatch;
  } else if (imports_left > 0) {
    --imports_left;
    const int job_errno = errno;
    try {
      installed = try_install();
    } catch (const std::exception& error) {
      recorder::stop_recording(error.what());
    }
    errno = job_errno;
  }
}

}  // namespace whyoom::interpose::cupy
