#include "interpose/pools/pytorch/lanes.h"

#include <map>
#include <mutex>

#include "recorder/session/session.h"
#include "recorder/session/thread.h"

namespace whyoom::interpose::pytorch {
namespace {

using recorder::guarded;
using recorder::this_thread;
using recorder::thread_slots;

struct PoolId {
  uint64_t high;
  uint64_t low;
};
using StreamFilter = std::function<bool(void*)>;

class PrivateLanes {
 public:
  void begin_capture(uint64_t stream, uint32_t lane) {
    const std::lock_guard lock(mutex_);
    by_stream_[stream] = lane;
  }

  void end_capture(uint64_t stream) {
    const std::lock_guard lock(mutex_);
    by_stream_.erase(stream);
  }

  uint32_t of_request(uint64_t stream) {
    if (thread_slots.request != nullptr && thread_slots.request->lane != 0) return thread_slots.request->lane;
    const std::lock_guard lock(mutex_);
    const auto captured = by_stream_.find(stream);
    return captured != by_stream_.end() ? captured->second : 0;
  }

  uint32_t add_segment(uint64_t address, uint64_t size, uint32_t lane) {
    const std::lock_guard lock(mutex_);
    from_address_.erase(from_address_.lower_bound(address), from_address_.lower_bound(address + size));
    if (lane != 0) any_ = true;
    return from_address_[address] = lane;
  }

  uint32_t remove_segment(uint64_t address) {
    const std::lock_guard lock(mutex_);
    const auto removed = from_address_.extract(address);
    return removed ? removed.mapped() : 0;
  }

  uint32_t at(uint64_t address) {
    if (!any_.load(std::memory_order_relaxed)) return 0;
    const std::lock_guard lock(mutex_);
    const auto after = from_address_.upper_bound(address);
    return after != from_address_.begin() ? std::prev(after)->second : 0;
  }

 private:
  std::mutex mutex_;
  std::atomic<bool> any_ = false;
  std::map<uint64_t, uint32_t> by_stream_;  // 2.2 sends a whole stream to a pool
  // Ordinary segments are here too, with 0. An unmapped part stays, since its range keeps its pool.
  std::map<uint64_t, uint32_t> from_address_;
};

constinit PrivateLanes* private_lanes = nullptr;  // null where entries name their pools

constinit struct {
  void (*begin_filtered)(void*, int, PoolId, StreamFilter);
  void (*begin_stream)(void*, int, uint64_t, PoolId);
  void (*end_stream)(void*, int, uint64_t);
} real_pool_calls{};

// The allocator asks the filter on the thread of each request.
void on_begin_filtered(void* self, int device, PoolId pool, StreamFilter filter) {
  real_pool_calls.begin_filtered(self, device, pool, [pool, filter = std::move(filter)](void* stream) {
    if (!filter(stream)) return false;
    guarded([&] {
      if (thread_slots.request == nullptr) return;
      thread_slots.request->lane = this_thread().lane_id(reinterpret_cast<uint64_t>(stream), pool.high, pool.low);
    });
    return true;
  });
}

void on_begin_stream(void* self, int device, uint64_t stream, PoolId pool) {
  real_pool_calls.begin_stream(self, device, stream, pool);
  if (!recorder::begin_recording()) return;
  guarded([&] { private_lanes->begin_capture(stream, this_thread().lane_id(stream, pool.high, pool.low)); });
}

void on_end_stream(void* self, int device, uint64_t stream) {
  real_pool_calls.end_stream(self, device, stream);
  guarded([&] { private_lanes->end_capture(stream); });
}

uint32_t private_lane_of(const TraceEntry& entry) {
  switch (entry.action) {
    case TraceEntry::kSegmentAlloc:
    case TraceEntry::kSegmentMap:
      return private_lanes->add_segment(entry.address, entry.size, private_lanes->of_request(entry.stream));
    case TraceEntry::kSegmentFree:
      return private_lanes->remove_segment(entry.address);
    case TraceEntry::kOom:
      return private_lanes->of_request(entry.stream);
    default:
      return private_lanes->at(entry.address);
  }
}

}  // namespace

void hook_lanes(const VirtualTable& table) {
  // The release that added this function also put the pool into trace entries.
  if (LoadedLibrary("libtorch_cpu.so").symbol<void*>("_ZN2at16getHostAllocatorEN3c1010DeviceTypeE") != nullptr) return;
  private_lanes = new PrivateLanes;
  for (const char* method : {"19beginAllocateToPoolEaSt4pairIyyESt8functionIFbP11CUstream_stEE",
                             "19beginAllocateToPoolEiSt4pairIyyESt8functionIFbP11CUstream_stEE"}) {
    redirect_slot(table.slot(method), on_begin_filtered, real_pool_calls.begin_filtered);
  }
  if (redirect_slot(table.slot("23endAllocateStreamToPoolEiP11CUstream_st"), on_end_stream,
                    real_pool_calls.end_stream)) {
    redirect_slot(table.slot("25beginAllocateStreamToPoolEiP11CUstream_stSt4pairIyyE"), on_begin_stream,
                  real_pool_calls.begin_stream);
  }
}

uint32_t lane_of(const TraceEntry& entry) {
  if (private_lanes == nullptr) return this_thread().lane_id(entry.stream, entry.pool[0], entry.pool[1]);
  const uint32_t lane = private_lane_of(entry);
  return lane != 0 ? lane : this_thread().lane_id(entry.stream, 0, 0);
}

uint32_t adopt_lane(uint64_t address, uint64_t size, uint64_t stream, const uint64_t (&pool)[2]) {
  const uint32_t lane = this_thread().lane_id(stream, pool[0], pool[1]);
  if (private_lanes != nullptr) private_lanes->add_segment(address, size, (pool[0] | pool[1]) != 0 ? lane : 0);
  return lane;
}

}  // namespace whyoom::interpose::pytorch
