#include "recorder/session/thread.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <utility>

#include "recorder/session/definitions.h"
#include "recorder/session/session.h"
#include "recorder/stacks/modules.h"

namespace whyoom::recorder {

constinit thread_local ThreadSlots thread_slots{};

namespace {

constinit std::atomic<OriginSource> origin_source{nullptr};
constinit std::atomic<GraphWorkSource> graph_work_source{nullptr};

template <class Map, class Fill>
[[gnu::noinline]] uint32_t define_and_keep(Map& ids, const typename Map::key_type& key, uint32_t body,
                                           const Fill& fill) {
  constexpr size_t kMostEntries = 1 << 16;
  if (ids.size() >= kMostEntries) ids.clear();
  const uint32_t id = define(body, fill);
  ids.emplace(key, id);
  return id;
}

template <class Map, class Fill>
uint32_t cached_id(Map& ids, const typename Map::key_type& key, uint32_t body, const Fill& fill) {
  const auto known = ids.find(key);
  return known != ids.end() ? known->second : define_and_keep(ids, key, body, fill);
}

void describe_site(Fields& fields, uint32_t native, uint32_t python, uint32_t origin) {
  fields.add_uint32(wire::Site::native_stack, native);
  fields.add_uint32(wire::Site::python_stack, python);
  fields.add_uint32(wire::Site::origin, origin);
}

}  // namespace

void set_origin_source(OriginSource source) { origin_source = source; }
void set_graph_work_source(GraphWorkSource source) { graph_work_source = source; }

ThreadCache::ThreadCache() : id_(syscall(SYS_gettid)), native_(define_native_stack) {}

Caller ThreadCache::capture_caller() {
  if (dormant()) return {before_attach_site(), id_};
  const uint32_t native = native_.stack_id(__builtin_frame_address(0));
  const uint32_t python = python_.stack_id();
  if (const GraphWorkSource source = graph_work_source.load(std::memory_order_acquire)) {
    if (const GraphWork work = source(python != 0);
        !work.op.empty() || work.function != nullptr || work.origin.site != 0) {
      return {graph_site(native, python, work), work.origin.thread != 0 ? work.origin.thread : id_};
    }
  }
  const OriginSource source = origin_source.load(std::memory_order_acquire);
  const Caller origin = source != nullptr ? source() : Caller{};
  const uint32_t site = cached_id(sites_, {uint64_t{native} << 32 | python, origin.site}, wire::Note::site,
                                  [&](Fields& fields) { describe_site(fields, native, python, origin.site); });
  return {site, origin.thread != 0 ? origin.thread : id_};
}

uint32_t ThreadCache::graph_site(uint32_t native, uint32_t python, const GraphWork& work) {
  const std::array<uint64_t, 4> key{uint64_t{native} << 32 | python, work.origin.site,
                                    std::hash<std::string_view>()(work.op), reinterpret_cast<uintptr_t>(work.function)};
  return cached_id(graph_sites_, key, wire::Note::site, [&](Fields& fields) {
    describe_site(fields, native, python, work.origin.site);
    if (work.op.empty() && work.function == nullptr) return;
    fields.add_uint32(wire::Site::label, define(wire::Note::label, [&](Fields& label) {
                        label.add_text(wire::Label::op, work.op);
                        if (work.function != nullptr) label.add_text(wire::Label::function, *work.function);
                      }));
  });
}

uint32_t ThreadCache::tensor_id(uint64_t bytes) {
  const PendingTensor* tensor = thread_slots.tensor;
  if (tensor == nullptr) return 0;
  uint64_t product = tensor->element_bytes;
  uint64_t hash = tensor->shape.size();
  for (const int64_t extent : tensor->shape) {
    product *= extent;
    hash = mix_hash(hash, extent);
  }
  if (product != bytes) return 0;
  const auto dtype = reinterpret_cast<uintptr_t>(tensor->dtype);
  return cached_id(tensors_, {hash, bytes, dtype}, wire::Note::tensor, [&](Fields& fields) {
    fields.add_text(wire::Tensor::dtype, tensor->dtype);
    fields.add_packed_int64(wire::Tensor::shape, tensor->shape.begin(), tensor->shape.end());
  });
}

uint32_t ThreadCache::lane_id(uint64_t stream, uint64_t pool_high, uint64_t pool_low) {
  if ((stream | pool_high | pool_low) == 0) return 0;
  return cached_id(lanes_, {stream, pool_high, pool_low}, wire::Note::lane, [&](Fields& fields) {
    fields.add_uint64(wire::Lane::stream, stream);
    fields.add_uint64(wire::Lane::pool_high, pool_high);
    fields.add_uint64(wire::Lane::pool_low, pool_low);
  });
}

Refusal refusal_of(const PoolRequest& request) {
  Refusal refusal = request.driver_refusal.value_or(Refusal{.growth = request.bytes});
  refusal.requested = request.bytes;
  refusal.site = request.caller.site;
  refusal.thread = request.caller.thread;
  refusal.tensor = this_thread().tensor_id(request.bytes);
  refusal.inside_pool = false;
  return refusal;
}

ThreadCache& make_thread_cache() {
  // A key, not a thread_local with a destructor: registering one of those takes the loader's lock.
  static const pthread_key_t key = [] {
    pthread_key_t created{};
    const auto destroy = [](void*) { delete std::exchange(thread_slots.cache, nullptr); };
    if (pthread_key_create(&created, destroy) != 0) throw std::runtime_error("no thread-specific key is left");
    return created;
  }();
  thread_slots.cache = new ThreadCache;
  pthread_setspecific(key, thread_slots.cache);
  return *thread_slots.cache;
}

}  // namespace whyoom::recorder
