// The pinned cache reports to nobody, so its allocate() and the deleter that it returns are wrapped.
#include "interpose/pools/pytorch/hooks.h"
#include "interpose/pools/pytorch/request.h"
#include "recorder/pool.h"
#include "recorder/session/definitions.h"

namespace whyoom::interpose::pytorch {
namespace {

using recorder::guarded;

constexpr size_t kAllocateSlot = 2;

DataPtr (*real_allocate)(void*, size_t) = nullptr;
constinit std::atomic<void (*)(void*)> real_delete{nullptr};
// The deleter's argument is the cache's record of a block, in which the size is the word before the pointer.
constinit std::atomic<size_t> pointer_word{0};

recorder::Pool pinned_pool() {
  static constinit std::atomic<uint16_t> heap{0};
  return {kHost, heap != 0 ? heap.load() : heap = recorder::heap_id(kHost, Memory::PINNED, kFramework)};
}

void on_delete(void* block) {
  guarded([&] { pinned_pool().record_free(static_cast<const uint64_t*>(block)[pointer_word]); });
  real_delete.load()(block);
}

void record_block(DataPtr& pointer, const Request& request) {
  const auto address = reinterpret_cast<uint64_t>(pointer.data);
  const auto* words = static_cast<const uint64_t*>(pointer.context);
  // Before 2.3 the record starts with them; later, a mutex comes first.
  const size_t word = words[1] == address ? 1 : 1 + sizeof(pthread_mutex_t) / sizeof(uint64_t);
  if (words[word] != address || words[word - 1] < request.bytes) return;
  void (*deleter)(void*) = nullptr;
  if (!real_delete.compare_exchange_strong(deleter, pointer.deleter) && deleter != pointer.deleter) return;
  pointer_word = word;
  pointer.deleter = on_delete;
  const recorder::Pool pool = pinned_pool();
  pool.record(pool.allocation(request.caller, address, request.bytes, words[word - 1]));
}

DataPtr on_allocate_pinned(void* self, size_t bytes) {
  Request request(bytes, [](recorder::Refusal&) {});
  guarded([&] { request.segment_heap = pinned_pool().heap(); });
  DataPtr pointer = request.serve([&] { return real_allocate(self, bytes); });
  if (pointer.context != nullptr && pointer.context != pointer.data) guarded([&] { record_block(pointer, request); });
  return pointer;
}

void* find_allocator() {
  const LoadedLibrary torch_cuda("libtorch_cuda.so");
  if (const auto get = torch_cuda.symbol<void* (*)(int8_t)>("_ZN2at16getHostAllocatorEN3c1010DeviceTypeE")) {
    return get(DeviceName::kCuda);
  }
  const auto get = torch_cuda.symbol<void* (*)()>("_ZN2at4cuda23getCachingHostAllocatorEv");
  return get != nullptr ? get() : nullptr;
}

}  // namespace

bool hook_pinned_pool() {
  void* allocator = find_allocator();
  return allocator != nullptr &&
         redirect_slot(*static_cast<void***>(allocator) + kAllocateSlot, on_allocate_pinned, real_allocate);
}

}  // namespace whyoom::interpose::pytorch
