// Patches the virtual tables of BFC's classes, and finds the Pool of each allocator that calls through them.
#include <array>
#include <thread>

#include "interpose/loader/patch.h"
#include "interpose/pools/bfc/hooks.h"
#include "interpose/pools/bfc/pool.h"
#include "recorder/session/loader.h"
#include "recorder/session/uncancellable.h"

namespace whyoom::interpose::bfc {
namespace {

using recorder::guarded;
using recorder::ScopedSlot;

// The first byte of AllocationAttributes says whether to wait for a free. Only its default tells which way round.
using Attributes = const uint8_t*;

struct Class {
  std::atomic<void**> table;  // set last
  Framework* framework;
  void (*destroy[2])(void*);
  void* (*allocate)(void*, size_t, size_t);
  void* (*allocate_with_attributes)(void*, size_t, size_t, Attributes);
  void (*deallocate)(void*, void*);
  uint64_t (*allocated_size)(void*, void*);
  uint64_t (*allocation_id)(void*, void*);
};

struct Instance {
  std::atomic<void*> object;  // set last
  Pool* pool;                 // null if it is left alone
};

struct Request : recorder::PoolRequest {
  const void* object = nullptr;
  const Framework* framework = nullptr;
  uint8_t default_attribute = 1;
};

constinit std::array<Class, 16> classes{};
constinit std::atomic<size_t> class_count{0};
constinit std::array<Instance, 256> instances{};
constinit std::atomic<size_t> instance_count{0};
constinit std::mutex instances_mutex;  // for changes, and for walks that no call keeps alive
[[gnu::tls_model("initial-exec")]] constinit thread_local Request* current_request = nullptr;

Instance* find_instance(const void* object) {
  for (Instance& instance : std::span(instances).first(instance_count.load(std::memory_order_acquire))) {
    if (instance.object.load(std::memory_order_acquire) == object) return &instance;
  }
  return nullptr;
}

// oneDNN keeps ordinary memory in a BFC pool, and other makers' GPUs use one too. Neither starts a recording.
bool is_wanted(const Allocator& allocator) {
  if (place_of(allocator.name) == Place::kPageable) return allocator.name == "bfc_cpu_allocator_for_gpu";
  return recorder::recording() || recorder::loaded_library("libcuda.so.1") != nullptr;
}

Pool* add_instance(void* object, const Class& type, const std::optional<Allocator>& allocator) {
  const bool wanted = allocator && is_wanted(*allocator) && recorder::begin_recording();
  const std::lock_guard lock(instances_mutex);
  if (const Instance* known = find_instance(object)) return known->pool;
  Instance* instance = find_instance(nullptr);
  if (instance == nullptr && instance_count == instances.size())
    throw std::length_error("there are too many BFC pools");
  if (instance == nullptr) instance = &instances[instance_count++];
  if (!allocator) type.framework->announce_not_followed(kUnknownMembers);
  instance->pool = wanted ? new Pool(*allocator, *type.framework) : nullptr;
  instance->object = object;
  return instance->pool;
}

[[gnu::noinline]] Pool* meet(void* object, const Class& type) {
  constexpr int kTriesAfterAttach = 200;  // until the calls that came in before the hook have finished
  const int job_errno = errno;
  const recorder::Uncancellable uncancellable;
  Pool* pool = nullptr;
  try {
    std::optional<Allocator> allocator;
    for (int tries = recorder::baseline_number() == 0 ? 1 : kTriesAfterAttach; tries > 0; --tries) {
      allocator = read_allocator(OwnMemory(), reinterpret_cast<uint64_t>(object));
      if (allocator || find_instance(object) != nullptr) break;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    pool = add_instance(object, type, allocator);
  } catch (const std::exception& error) {
    recorder::stop_recording(error.what());
  }
  errno = job_errno;
  return pool;
}

Pool* pool_of(void* object, const Class& type) {
  const recorder::State state = recorder::state.load(std::memory_order_acquire);
  if (state != recorder::State::kRecording && state != recorder::State::kIdle) return nullptr;
  const Instance* instance = find_instance(object);
  return instance != nullptr ? instance->pool : meet(object, type);
}

bool is_nested(const void* object) { return current_request != nullptr && current_request->object == object; }

// The short form passes the default attributes to the long one, where the hook notes them. Zero bytes are no request.
bool can_do_without(void* object, const Class& type, Attributes attributes, Request& request) {
  if (attributes == nullptr) return false;
  type.allocate(object, kGranule, 0);
  return *attributes != request.default_attribute;
}

template <class Allocate>
void* serve(void* object, const Class& type, size_t bytes, Attributes attributes, const Allocate& allocate) {
  Pool* pool = bytes != 0 ? pool_of(object, type) : nullptr;
  if (pool == nullptr) return allocate();
  Request request;
  request.bytes = bytes;
  request.object = object;
  request.framework = type.framework;
  const ScopedSlot<Request*> own_slot(current_request, &request);
  const ScopedSlot<recorder::PoolRequest*> driver_slot(recorder::thread_slots.request, &request);
  guarded([&] { request.caller = recorder::this_thread().capture_caller(); });

  Turns::Turn turn(pool->turns());
  guarded([&] { pool->catch_up(turn); });
  void* block = turn.run_request(allocate);
  guarded([&] {
    if (block == nullptr) return pool->record_refusal(turn, request, can_do_without(object, type, attributes, request));
    pool->record_allocation(turn, request,
                            {.address = reinterpret_cast<uint64_t>(block),
                             .size = type.allocated_size(object, block),
                             .requested = bytes,
                             .id = turn.shared() ? type.allocation_id(object, block) : 0});
    pool->audit(turn);
  });
  return block;
}

void* on_allocate(void* object, size_t alignment, size_t bytes, const Class& type) {
  const auto allocate = [&] { return type.allocate(object, alignment, bytes); };
  return is_nested(object) ? allocate() : serve(object, type, bytes, nullptr, allocate);
}

void* on_allocate_with_attributes(void* object, size_t alignment, size_t bytes, Attributes attributes,
                                  const Class& type) {
  const auto allocate = [&] { return type.allocate_with_attributes(object, alignment, bytes, attributes); };
  if (!is_nested(object)) return serve(object, type, bytes, attributes, allocate);
  current_request->default_attribute = *attributes;
  return bytes != 0 ? allocate() : nullptr;
}

void on_deallocate(void* object, void* block, const Class& type) {
  Pool* pool = pool_of(object, type);
  if (pool == nullptr) return type.deallocate(object, block);
  Turns::Turn turn(pool->turns());
  guarded([&] {
    pool->catch_up(turn);
    pool->record_free(reinterpret_cast<uint64_t>(block));
  });
  type.deallocate(object, block);
  guarded([&] { pool->audit(turn); });
}

void forget(void* object) {
  if (recorder::state == recorder::State::kStopped) return;  // after a fork, the lock may be held for ever
  const std::lock_guard lock(instances_mutex);
  Instance* instance = find_instance(object);
  if (instance == nullptr) return;
  if (instance->pool != nullptr) guarded([&] { instance->pool->record_destruction(); });
  delete instance->pool;
  instance->object = nullptr;
}

// Each class has hooks of its own, which know where its real functions are.
template <size_t kIndex>
struct Hooks {
  static void* allocate(void* object, size_t alignment, size_t bytes) {
    return on_allocate(object, alignment, bytes, classes[kIndex]);
  }
  static void* allocate_with_attributes(void* object, size_t alignment, size_t bytes, Attributes attributes) {
    return on_allocate_with_attributes(object, alignment, bytes, attributes, classes[kIndex]);
  }
  static void deallocate(void* object, void* block) { on_deallocate(object, block, classes[kIndex]); }
  template <int kSlot>
  static void destroy(void* object) {
    forget(object);
    classes[kIndex].destroy[kSlot](object);
  }

  // A chunk must not be seen to come unless it will be seen to go.
  static bool install(void** functions, const Slots& slots) {
    Class& type = classes[kIndex];
    return redirect_slot(functions + Slots::kDestroy, destroy<Slots::kDestroy>, type.destroy[Slots::kDestroy]) &&
           redirect_slot(functions + Slots::kDelete, destroy<Slots::kDelete>, type.destroy[Slots::kDelete]) &&
           redirect_slot(functions + slots.deallocate, deallocate, type.deallocate) &&
           redirect_slot(functions + Slots::kAllocate, allocate, type.allocate) &&
           redirect_slot(functions + Slots::kAllocateWithAttributes, allocate_with_attributes,
                         type.allocate_with_attributes);
  }
};

constexpr auto kInstallers = []<size_t... kIndexes>(std::index_sequence<kIndexes...>) {
  return std::array{Hooks<kIndexes>::install...};
}(std::make_index_sequence<classes.size()>());

const Class* class_with_table(uint64_t table) {
  const auto* found =
      std::ranges::find_if(classes, [&](const Class& type) { return type.table == reinterpret_cast<void**>(table); });
  return table != 0 && found != classes.end() ? found : nullptr;
}

}  // namespace

void hook_allocator_class(const VirtualTable& table, Framework& framework) {
  if (recorder::is_own_address(table.functions[Slots::kDestroy])) return;
  const size_t index = table.slots ? class_count++ : classes.size();
  if (index >= classes.size())
    return framework.announce_not_followed("its allocator's methods are not laid out in a known way");
  Class& type = classes[index];
  type.framework = &framework;
  type.allocated_size = reinterpret_cast<decltype(type.allocated_size)>(table.functions[table.slots->allocated_size]);
  type.allocation_id = reinterpret_cast<decltype(type.allocation_id)>(table.functions[table.slots->allocation_id]);
  if (!kInstallers[index](table.functions, *table.slots)) {
    return framework.announce_not_followed("its allocator could not be hooked");
  }
  type.table = table.functions;
}

void follow_existing_allocators() {
  std::vector<uint64_t> tables;
  for (const Class& type : classes) {
    if (type.table != nullptr) tables.push_back(reinterpret_cast<uint64_t>(type.table.load()));
  }
  if (tables.empty()) return;
  const OwnMemory memory;
  for (const uint64_t address : search_heaps(tables)) {
    uint64_t table = 0;
    const Class* type = memory.read(address, &table, sizeof table) ? class_with_table(table) : nullptr;
    const std::optional<Allocator> allocator = type != nullptr ? read_allocator(memory, address) : std::nullopt;
    if (allocator) add_instance(reinterpret_cast<void*>(address), *type, allocator);
  }
  const std::lock_guard lock(instances_mutex);
  for (const Instance& instance : instances) {
    if (instance.object == nullptr || instance.pool == nullptr) continue;
    Turns::Turn turn(instance.pool->turns());
    instance.pool->catch_up(turn);
  }
}

const Framework* allocating_framework() { return current_request != nullptr ? current_request->framework : nullptr; }

}  // namespace whyoom::interpose::bfc
