#pragma once

#include "frameworks/settings.h"

namespace whyoom::frameworks {

// Sets the op that Python or an autograd node called, such as "aten::linear", and that node, such as "MmBackward0".
void read_torch_op(Attribution& where);

std::unique_ptr<PoolModel> make_torch_model();

// Where PyTorch took its settings from.
struct TorchSettings {
  std::string variable;  // the one that is in force, or would be
  std::string in_variable;
  std::vector<std::string> calls;  // what the job passed to _set_allocator_settings
};

TorchSettings torch_settings(const RecordedPool& pool, uint64_t time);
void read_torch_config(const RecordedPool& pool, uint64_t time, PoolConfig& config);
void apply_torch_variant(const Variant& variant, PoolConfig& config);

// Puts `word` among the settings in force, and takes the key `without` out.
Alternative change_torch_settings(const RecordedPool& pool, uint64_t time, Alternative::Kind kind,
                                  const std::string& word, const std::string& without = {});

extern const Allocator& kTorchAllocator;

}  // namespace whyoom::frameworks
