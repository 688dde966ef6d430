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
