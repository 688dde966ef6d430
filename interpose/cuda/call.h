#pragma once

#include <cuda.h>

#include <bit>
#include <optional>

#include "interpose/cuda/blocks.h"
#include "recorder/session/thread.h"

namespace whyoom::interpose {

// One driver call, from entry to exit, and the records that it can leave.
class Call {
 public:
  Call(const char* name, bool per_thread_stream) : name_(name), per_thread_stream_(per_thread_stream) {}

  void set_result(CUresult result) { result_ = result; }
  bool succeeded() const { return result_ == CUDA_SUCCESS; }
  // Undoes the frees of a call that failed, and records a lack of memory that its handler did not. Returns the device
  // whose memory changed, if any.
  std::optional<int> finish();

  // Reads an output, which a failed call may have been given no room for.
  template <class T>
  uint64_t output(const T* pointer) const {
    return succeeded() ? as_number(*pointer) : 0;
  }
  template <class T>
  static uint64_t as_number(T value) {
    return std::bit_cast<uint64_t>(value);
  }

  // Records a block that belongs to the current context, or its refusal.
  void allocated(Space space, Memory memory, uint64_t address, uint64_t bytes);
  void allocated_on_stream(uint64_t address, uint64_t bytes, CUstream stream);
  void created_handle(uint64_t handle, uint64_t bytes, const CUmemAllocationProp* properties);
  void imported_handle(uint64_t handle);
  void imported(Space space, uint64_t address, std::optional<uint64_t> bytes);
  // For calls that take memory of a size that they do not name. Only a lack of memory counts.
  void took_memory(std::optional<int> device, Memory memory = Memory::DEVICE);

  void will_free(Space space, uint64_t address);
  void will_unmap(uint64_t address, uint64_t bytes);

  void created_context(CUcontext context, int device, bool primary);
  void will_destroy_context() { serial_at_entry_ = next_block_serial(); }
  void destroyed_context(CUcontext context);
  void maybe_destroyed_primary_context(int device, bool reset);

  static void note_graph_allocation();
  void changed_graph_memory(std::optional<int> device);

 private:
  recorder::Caller caller();
  DriverBlock make_block(Space space, int device, uint16_t heap, uint64_t address, uint64_t bytes);
  void refused(int device, uint16_t heap, std::optional<uint64_t> bytes);

  const char* name_;
  bool per_thread_stream_;
  CUresult result_ = CUDA_SUCCESS;
  bool refusal_recorded_ = false;
  std::optional<recorder::Caller> caller_;
  std::optional<int> changed_device_;
  uint64_t serial_at_entry_ = 0;
  Undo undo_;
};

}  // namespace whyoom::interpose
