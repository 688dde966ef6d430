// Which pool a question is about, and how it was set up.
#pragma once

#include "analyzer/store/history.h"
#include "analyzer/whatif/pool_config.h"

namespace whyoom {

using Version = std::pair<int, int>;

// None if the input does not say.
std::optional<Version> framework_version(const Catalog& catalog, std::string_view framework);

// Where PyTorch took its settings from.
struct TorchSettings {
  std::string variable;  // the one that is in force, or would be
  std::string in_variable;
  std::vector<std::string> calls;  // what the job passed to _set_allocator_settings
};

struct RecordedPool {
  const History* history = nullptr;
  int device = 0;
  uint16_t heap = 0;      // 0: no pool is seen on the device
  std::string framework;  // pytorch, tensorflow, jax, cupy, or empty for plain CUDA
  std::optional<Version> version;
  const RefusalAt* failure = nullptr;  // if the job died for want of this device's memory
  std::string cannot_replay;           // why not, as a clause

  TorchSettings torch_settings(uint64_t time) const;
  // Null if none was recorded.
  const trace::PoolPolicy* policy(uint64_t time) const;
  PoolConfig config(uint64_t time) const;
  // When `config` may change, in order.
  std::vector<uint64_t> change_times() const;
};

// The pool that refused, else the device's largest in `state`.
RecordedPool find_pool(const History& history, const Replay& state, int device);
RecordedPool describe_pool(const History& history, int device, uint16_t heap);

}  // namespace whyoom
