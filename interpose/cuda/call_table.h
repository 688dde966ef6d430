// The one table of driver calls, for exported symbols, look-ups and CUPTI alike.
#pragma once

#include <array>
#include <atomic>
#include <span>
#include <string_view>

#include "interpose/cuda/call.h"

namespace whyoom::interpose {

enum class Role {
  kMemory,
  kMayRunOut,  // takes memory that it does not name: only a refusal is recorded
  kFrequent,   // the same, but too frequent for a CUPTI callback
  kInitialise,
  kLookUp,  // cuGetProcAddress
};

struct DriverCall {
  // The same name can stand for several functions: a framework's stub, a shim's, the driver's.
  // Copy 0 is the exported symbol.
  static constexpr size_t kCopies = 4;

  const char* name;
  std::string_view base_name;  // as cuGetProcAddress takes it
  int since_version;           // the CUDA version from which cuGetProcAddress picks this form
  uint32_t callback_id;        // 0 for a call that is newer than the headers
  Role role;
  void (*before)(const void* parameters, Call& call);
  void (*after)(const void* parameters, Call& call);
  void* (*wrapper)(size_t copy);
  std::array<std::atomic<void*>, kCopies> real{};

  bool per_thread_stream() const { return std::string_view(name).ends_with("_ptsz"); }
};

std::span<DriverCall> driver_calls();

}  // namespace whyoom::interpose
