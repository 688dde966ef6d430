// The blocks that are older than an attach come from the allocator's own snapshot. That tells the tracker, under each
// device's lock, when it reads that device: earlier events are in it, and later ones are held until it is recorded.
#pragma once

#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "interpose/pools/pytorch/virtual_table.h"
#include "recorder/session/session.h"

namespace whyoom::interpose::pytorch {

// Puts one device's events after its baseline. It is always open in a job that was started under whyoom.
class BaselineGate {
 public:
  // Whether events from now on belong in the trace.
  bool follows() const { return marked_.load(std::memory_order_relaxed) == recorder::baseline_number(); }
  bool is_open() const { return opened_.load(std::memory_order_acquire) == recorder::baseline_number(); }
  void record(const Event& event) { is_open() ? recorder::record(event) : hold(event); }
  // For a short while, since the caller holds the device's lock.
  bool wait_until_open() const;

  void mark();
  void open();
  void give_up() { marked_ = 0; }

 private:
  void hold(const Event& event);

  std::atomic<uint32_t> marked_ = 0;
  std::atomic<uint32_t> opened_ = 0;
  std::mutex mutex_;
  std::vector<Event>* held_ = nullptr;
};

struct DeviceBaseline {
  uint64_t allocated = 0;
  uint64_t reserved = 0;
};

class SnapshotReader {
 public:
  bool bind(const LoadedLibrary& c10_cuda, const VirtualTable& table);
  // Records every segment and live block, and returns their sums by device. Nothing if its layout is not known.
  std::optional<std::vector<DeviceBaseline>> record_snapshot(void* allocator) const;

 private:
  struct Snapshot;

  Snapshot (*take_)(void*, uint64_t, uint64_t, bool) = nullptr;
  void (*destroy_)(Snapshot*) = nullptr;
};

}  // namespace whyoom::interpose::pytorch
