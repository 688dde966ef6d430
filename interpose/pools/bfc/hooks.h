#pragma once

#include <string>

#include "interpose/pools/bfc/framework.h"
#include "interpose/pools/bfc/virtual_tables.h"
#include "recorder/session/thread.h"

namespace whyoom::interpose::bfc {

// allocators.cc
void hook_allocator_class(const VirtualTable& table, Framework& framework);
// Finds the allocators that were made before the hook, and gives a baseline of each.
void follow_existing_allocators();
// The framework whose allocator this thread is in, or null.
const Framework* allocating_framework();

// tensorflow.cc
struct RunningOp {
  std::string_view name;
  uint64_t step = 0;
};
// For any library of TensorFlow's, or of its plug-ins.
void hook_tensorflow_library(const std::string& path);
RunningOp running_op();

// pjrt.cc
void hook_pjrt_plugin(const std::string& path);

}  // namespace whyoom::interpose::bfc
