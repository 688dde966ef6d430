// What a hook tells the trace of a framework's pool.
#pragma once

#include <atomic>
#include <mutex>
#include <span>
#include <vector>

#include "recorder/refusal.h"
#include "recorder/session/session.h"
#include "recorder/session/thread.h"

namespace whyoom::recorder {

struct FrameworkNote {
  std::string_view name;
  std::string_view version;
  std::string_view backend;
  std::string_view not_followed;  // why its pool is not recorded
  std::string_view directory;
};

// These wait for a session, and do not start one.
void note_framework(const FrameworkNote& framework);
void note_setting(std::string_view name, std::string_view value);
// Those that are set.
void note_variables(std::span<const char* const> names);

struct PoolPolicy {
  uint64_t limit = 0;
  std::optional<bool> grows;
  std::optional<bool> garbage_collection;
  bool partitioned = false;
};

// Puts a pool's events after its baseline, where another thread records that. It is always open in a job that was
// started under whyoom.
class BaselineGate {
 public:
  // Whether events from now on belong in the trace.
  bool follows() const { return marked_.load(std::memory_order_relaxed) == baseline_number(); }
  bool is_open() const { return opened_.load(std::memory_order_acquire) == baseline_number(); }
  // For a short while, since the caller holds the pool's lock.
  bool wait_until_open() const;
  void hold(const Event& event);

  void mark();
  void open();
  void give_up() { marked_ = 0; }

 private:
  std::atomic<uint32_t> marked_ = 0;
  std::atomic<uint32_t> opened_ = 0;
  std::mutex mutex_;
  std::vector<Event>* held_ = nullptr;
};

// One allocator on one device. Its methods run inside guarded(), under a lock of the hook's or the allocator's.
class Pool {
 public:
  constexpr Pool() = default;
  // For a hook that keeps only the heap.
  constexpr Pool(int device, uint16_t heap) : device_(device), heap_(heap) {}
  Pool(int device, Memory memory, std::string_view framework, std::string_view name = {}, BaselineGate* gate = nullptr);

  // 0 for a pool that was constructed empty.
  uint16_t heap() const { return heap_; }

  Event allocation(Caller caller, uint64_t address, uint64_t requested, uint64_t size, uint32_t tensor = 0,
                   uint32_t lane = 0) const {
    return {EventKind::ALLOC, heap_, caller.site, tensor, lane, caller.thread, 0, address, requested, size};
  }
  void record(const Event& event) const {
    gate_ == nullptr || gate_->is_open() ? recorder::record(event) : gate_->hold(event);
  }
  void record_free(uint64_t address) const { record({.kind = EventKind::FREE, .heap = heap_, .address = address}); }
  void record_segment(EventKind kind, Caller caller, uint64_t address, uint64_t size, uint32_t lane = 0) const {
    record({kind, heap_, caller.site, 0, lane, caller.thread, 0, address, size, size});
  }
  // `growth` is what it needed from the driver.
  void record_refusal(const PoolRequest& request, uint32_t lane, uint64_t growth, uint64_t limit,
                      bool harmless = false) const;
  void record_policy(const PoolPolicy& policy) const;

  // Takes the allocator's own totals less the recorded ones, and notes any change.
  void audit(int64_t allocated_difference, int64_t reserved_difference = 0) {
    if (differences_ != std::pair(allocated_difference, reserved_difference)) [[unlikely]] {
      record_audit(allocated_difference, reserved_difference);
    }
  }
  int64_t allocated_difference() const { return differences_.first; }
  // For a new baseline.
  void forget_differences() { differences_ = {}; }

 private:
  void record_audit(int64_t allocated_difference, int64_t reserved_difference);

  int device_ = kHost;
  uint16_t heap_ = 0;
  BaselineGate* gate_ = nullptr;
  std::pair<int64_t, int64_t> differences_;
};

}  // namespace whyoom::recorder
