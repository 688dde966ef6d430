// A call reaches the table through an exported symbol, a wrapped look-up or CUPTI, and is recorded by the first.
#pragma once

#include "interpose/cuda/call_table.h"

namespace whyoom::interpose {

bool is_driver_call(std::string_view name);

// For an attach, where no wrapper is passed. What an earlier one knew of the driver's blocks is stale by then.
void listen_to_cupti();

// These return what to hand the job in place of `real`.
void* wrap_symbol(std::string_view name, void* real);
void* wrap_entry_point(std::string_view base_name, int version, uint64_t flags, void* real);

// Null if the process has no driver.
void* real_function(DriverCall& row, size_t copy);

class WrappedCall {
 public:
  WrappedCall(const DriverCall& row, const void* parameters);
  ~WrappedCall();
  WrappedCall(const WrappedCall&) = delete;
  WrappedCall& operator=(const WrappedCall&) = delete;

  CUresult finish(CUresult result);

 private:
  const DriverCall& row_;
  const void* parameters_;
  Call call_;
  bool recorded_;
};

}  // namespace whyoom::interpose
