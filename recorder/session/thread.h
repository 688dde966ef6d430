// What the recorder keeps for each of the job's threads, so that the hot path takes no lock.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "recorder/refusal.h"
#include "recorder/stacks/native_memo.h"
#include "recorder/stacks/python_memo.h"

struct CUctx_st;

namespace whyoom::recorder {

// Who asked: where, and on which thread.
struct Caller {
  uint32_t site = 0;
  uint32_t thread = 0;
};

// The tensor that a framework is making on this thread.
struct PendingTensor {
  std::span<const int64_t> shape;
  const char* dtype;  // a literal: its address stands for it
  uint64_t element_bytes;
};

// A request that a framework's pool is serving on this thread.
struct PoolRequest {
  uint64_t bytes = 0;
  Caller caller;
  uint16_t segment_heap = 0;  // if set, driver blocks are recorded as this heap's segments
  // The same for a pool that learns its device only from the driver. `grown_heap` is the last answer.
  uint16_t (*device_segment_heap)(int device) = nullptr;
  uint16_t grown_heap = 0;
  uint32_t lane = 0;  // of those segments, or the private one that PyTorch has chosen
  std::optional<Refusal> driver_refusal;
  bool refusal_recorded = false;
};

// What a request says about its own refusal, with the driver's last answer if there was one.
Refusal refusal_of(const PoolRequest& request);

// What CUPTI says about the callback that this thread is in.
struct CuptiCallback {
  CUctx_st* context;
  std::optional<int> device;
};

// Plain data, and small: a library loaded into a running job gets about 1 KiB of such storage.
struct ThreadSlots {
  class ThreadCache* cache;
  const PendingTensor* tensor;
  PoolRequest* request;
  const CuptiCallback* callback;
  bool in_driver_call;
  bool in_brief_wrapper;  // of a call that is recorded only if it fails
};
[[gnu::tls_model("initial-exec")]] extern constinit thread_local ThreadSlots thread_slots;

// Sets a slot until the end of the scope, which an out-of-memory exception may bring.
template <class Value>
class ScopedSlot {
 public:
  ScopedSlot(Value& slot, Value value) : slot_(slot), before_(slot) { slot_ = value; }
  ~ScopedSlot() { slot_ = before_; }
  ScopedSlot(const ScopedSlot&) = delete;
  ScopedSlot& operator=(const ScopedSlot&) = delete;

 private:
  Value& slot_;
  Value before_;
};

// Names the caller on another thread that this thread is working for, if any.
using OriginSource = Caller (*)();
void set_origin_source(OriginSource source);

// What a framework that runs graphs says that this thread is doing.
struct GraphWork {
  std::string_view op;
  const std::string* function = nullptr;  // never freed: its address stands for it
  Caller origin;
};
using GraphWorkSource = GraphWork (*)(bool runs_python);
void set_graph_work_source(GraphWorkSource source);

class ThreadCache {
 public:
  ThreadCache();

  uint32_t id() const { return id_; }
  [[gnu::noinline]] Caller capture_caller();
  // The pending tensor, if its shape multiplies out to `bytes`.
  uint32_t tensor_id(uint64_t bytes);
  uint32_t lane_id(uint64_t stream, uint64_t pool_high, uint64_t pool_low);

 private:
  uint32_t graph_site(uint32_t native, uint32_t python, const GraphWork& work);

  uint32_t id_;
  NativeMemo native_;
  PythonMemo python_;
  TupleMap<2, uint32_t> sites_;
  TupleMap<4, uint32_t> graph_sites_;
  TupleMap<3, uint32_t> tensors_;
  TupleMap<3, uint32_t> lanes_;
};

ThreadCache& make_thread_cache();

inline ThreadCache& this_thread() {
  ThreadCache* cache = thread_slots.cache;
  return cache != nullptr ? *cache : make_thread_cache();
}

}  // namespace whyoom::recorder
