// PyTorch is followed without its headers, by mangled names and by the few layouts that have never moved.
#pragma once

#include <cstdint>
#include <string>

#include "interpose/loader/patch.h"

namespace whyoom::interpose::pytorch {

inline constexpr char kFramework[] = "pytorch";

struct DeviceName {
  static constexpr int8_t kCuda = 1;
  int8_t type;
  int8_t index;
};

// The destructor makes the compiler return it as it does c10::DataPtr: through a hidden pointer.
struct DataPtr {
  void* data;
  void (*deleter)(void*);
  void* context;
  DeviceName device;
  ~DataPtr() {}  // NOLINT(modernize-use-equals-default)
};

// The same for at::TensorBase and other smart pointers.
struct Handle {
  void* target;
  ~Handle() {}  // NOLINT(modernize-use-equals-default)
};

struct Backend {
  std::string name;
  std::string not_followed;  // why, if it was left unpatched
};

// These run before the allocator is initialised, unless the job was attached to.
Backend hook_device_pool(const LoadedLibrary& c10_cuda);
bool hook_pinned_pool();
bool hook_shapes();
bool hook_autograd();
void note_environment_settings();
bool environment_sets_fraction();

// Records the blocks that are older than this attach, as soon as the allocator has started. False if it never can.
bool give_baseline();
inline constexpr char kUnknownSnapshot[] = "the blocks that it had before the attach could not be listed";

}  // namespace whyoom::interpose::pytorch
