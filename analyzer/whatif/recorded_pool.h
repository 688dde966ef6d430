// Which pool a question is about, and how it was set up.
#pragma once

#include "analyzer/store/trace_store.h"
#include "analyzer/whatif/pool_config.h"

namespace whyoom {

using Version = std::pair<int, int>;

class Allocator;
struct Alternative;

struct RecordedPool {
  const TraceStore* store = nullptr;
  int device = 0;
  uint16_t heap = 0;                   // 0: no pool is seen on the device
  std::string framework;               // empty for plain CUDA
  std::optional<Version> version;      // none if the input does not say
  const RefusalAt* failure = nullptr;  // if the job died for want of this device's memory
  Message obstacle;                    // to a replay

  const Allocator& allocator() const;
  std::vector<Alternative> alternatives(uint64_t time) const;
  bool is_stream_ordered() const { return store->catalog.heaps[heap].memory() == trace::STREAM_ORDERED; }
  bool is_from(Version first) const { return version >= first; }
  bool may_be_from(Version first) const { return !version || is_from(first); }
  // Null if none was recorded.
  const trace::PoolPolicy* policy(uint64_t time) const;
  PoolConfig config(uint64_t time) const;
  // When `config` may change, in order.
  std::vector<uint64_t> change_times() const;
};

// The pool that refused, else the device's largest in `state`.
RecordedPool find_pool(const TraceStore& store, const Replay& state, int device);
RecordedPool describe_pool(const TraceStore& store, int device, uint16_t heap);

}  // namespace whyoom
