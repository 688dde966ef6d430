// What every exported driver function goes through. generate.py writes the functions themselves.
#pragma once

// Declares every version of each call under its exported name.
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>

#include <span>

#include "tests/sim/tracer.h"

namespace sim::driver {

class Call {
 public:
  Call(const char* name, uint32_t id, const void* parameters, bool per_thread_stream, bool needs_init);

  template <class... Arguments>
  CUresult Run(CUresult (*function)(Arguments...), Arguments... arguments) {
    if (refusal_) return Finish(refusal_);
    return Finish(function ? function(arguments...) : NotSimulated());
  }

  static const Call& Current();
  const TracedCall& traced() const { return traced_; }
  bool per_thread_stream() const { return per_thread_stream_; }

 private:
  CUresult NotSimulated() const;
  CUresult Finish(CUresult result);

  TracedCall traced_;
  const Call* outer_;
  Tracer* tracer_;
  bool per_thread_stream_;
  CUresult refusal_;
};

Tracer* ActiveTracer();
bool IsInitialized();

struct EntryPoint {
  const char* base_name;
  int since_version;
  bool per_thread_stream;
  void* function;
};

std::span<const EntryPoint> EntryPoints();
const char* ErrorName(CUresult error);

}  // namespace sim::driver
