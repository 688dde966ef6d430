// The calling thread's Python stack. Its frames stand still while it runs native code, so no GIL is needed.
#pragma once

#include <vector>

#include "recorder/stacks/python_runtime.h"
#include "trace_format/hash_map.h"

namespace whyoom::recorder {

class PythonMemo {
 public:
  static constexpr size_t kMaxDepth = 1024;  // the innermost frames are kept

  // 0 on a thread that runs no Python.
  uint32_t stack_id();

 private:
  uint32_t look_up(const PythonRuntime& python, uint64_t innermost);

  PythonWalker walker_;
  uint32_t epoch_ = 0;
  // A frame's key names its code and instruction. `known_` holds each stack's id, then its keys.
  std::array<uint64_t, kMaxDepth> keys_;
  std::vector<uint64_t> known_;
  TupleMap<2, uint32_t> starts_;  // hash and depth -> index into known_
};

}  // namespace whyoom::recorder
