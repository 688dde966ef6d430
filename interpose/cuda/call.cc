#include "interpose/cuda/call.h"

#include "recorder/devices/driver.h"
#include "recorder/devices/driver_caches.h"
#include "recorder/session/definitions.h"
#include "recorder/session/session.h"

namespace whyoom::interpose {
namespace {

using recorder::current_device;
using recorder::heap_id;
using recorder::thread_slots;

// Until then, launching a graph costs nothing extra.
constinit std::atomic<bool> graphs_allocate{false};

int device_at(const CUmemLocation& location) {
  constexpr int kLocalityDomain = 6;  // CUDA 13.5: a part of the device that the id's first byte names
  if (static_cast<int>(location.type) == kLocalityDomain) return location.id & 0xff;
  return location.type == CU_MEM_LOCATION_TYPE_DEVICE ? location.id : kHost;
}

}  // namespace

std::optional<int> Call::finish() {
  if (!succeeded()) restore(undo_);
  if (result_ == CUDA_ERROR_OUT_OF_MEMORY && !refusal_recorded_) took_memory(std::nullopt);
  return changed_device_;
}

recorder::Caller Call::caller() {
  if (!caller_)
    caller_ = thread_slots.request ? thread_slots.request->caller : recorder::this_thread().capture_caller();
  return *caller_;
}

DriverBlock Call::make_block(Space space, int device, uint16_t heap, uint64_t address, uint64_t bytes) {
  if (device != kHost) changed_device_ = device;
  const Event allocation{.kind = EventKind::ALLOC,
                         .heap = heap,
                         .site = caller().site,
                         .tensor = recorder::this_thread().tensor_id(bytes),
                         .thread = caller().thread,
                         .address = address,
                         .requested = bytes,
                         .size = bytes};
  DriverBlock block{.space = space, .allocation = allocation};
  recorder::PoolRequest* request = thread_slots.request;
  if (request == nullptr) return block;
  if (device == kHost) {
    block.segment_heap = request->segment_heap;
  } else if (request->device_segment_heap != nullptr && heap == recorder::heap_id(device, Memory::DEVICE)) {
    block.segment_heap = request->grown_heap = request->device_segment_heap(device);
    block.allocation.lane = request->lane;
  }
  return block;
}

void Call::refused(int device, uint16_t heap, std::optional<uint64_t> bytes) {
  // A call made before CUDA is up, or after it is down, never asked for memory.
  if (result_ == CUDA_ERROR_NOT_INITIALIZED || result_ == CUDA_ERROR_DEINITIALIZED) return;
  refusal_recorded_ = true;
  recorder::PoolRequest* request = thread_slots.request;
  const recorder::Refusal refusal{.device = device,
                                  .heap = heap,
                                  .requested = bytes,
                                  .growth = bytes.value_or(0),
                                  .site = caller().site,
                                  .tensor = recorder::this_thread().tensor_id(bytes.value_or(0)),
                                  .thread = caller().thread,
                                  .call = name_,
                                  .error = result_,
                                  .inside_pool = request != nullptr};
  recorder::record_refusal(refusal);
  if (request != nullptr) request->driver_refusal = refusal;
}

void Call::allocated(Space space, Memory memory, uint64_t address, uint64_t bytes) {
  const std::optional<int> context_device = current_device();
  const bool on_host = memory == Memory::PINNED || memory == Memory::REGISTERED;
  if ((!context_device && !on_host) || result_ == CUDA_ERROR_INVALID_CONTEXT) return;
  const int device = on_host ? kHost : *context_device;
  const uint16_t heap = heap_id(device, memory);
  // Asking for nothing is no request, whatever the driver answers.
  if (!succeeded() && bytes != 0) refused(device, heap, bytes);
  if (!succeeded() || address == 0) return;
  DriverBlock block = make_block(space, device, heap, address, bytes);
  block.context = recorder::current_context();
  block.context_device = context_device.value_or(0);
  add_block(block);
}

void Call::allocated_on_stream(uint64_t address, uint64_t bytes, CUstream stream) {
  if (!succeeded()) {
    if (const auto device = current_device()) refused(*device, recorder::stream_ordered_heap(*device), bytes);
    return;
  }
  if (address == 0) return;
  if (stream == nullptr && per_thread_stream_) stream = CU_STREAM_PER_THREAD;
  const auto [captured, place] = recorder::note_stream_ordered_allocation(address, stream);
  if (captured) return note_graph_allocation();
  if (!place) return;
  DriverBlock block = make_block(Space::kPointer, place->device, place->heap, address, bytes);
  block.allocation.lane = recorder::this_thread().lane_id(as_number(stream), 0, 0);
  add_block(block);
}

void Call::created_handle(uint64_t handle, uint64_t bytes, const CUmemAllocationProp* properties) {
  if (properties == nullptr || result_ == CUDA_ERROR_INVALID_DEVICE) return;
  const int device = device_at(properties->location);
  const uint16_t heap = heap_id(device, Memory::VIRTUAL);
  if (!succeeded()) return refused(device, heap, bytes);
  add_block(make_block(Space::kHandle, device, heap, handle, bytes));
}

void Call::imported_handle(uint64_t handle) {
  if (retain_block(Space::kHandle, handle)) return;
  const int device = current_device().value_or(kHost);
  DriverBlock block = make_block(Space::kHandle, device, heap_id(device, Memory::IMPORTED), handle, 0);
  block.recorded = false;
  add_block(block);
}

void Call::imported(Space space, uint64_t address, std::optional<uint64_t> bytes) {
  const std::optional<int> device = current_device();
  if (!device) return;
  if (!succeeded()) return took_memory(device, Memory::IMPORTED);
  // Opening a handle again gives the same pointer, which must then be closed again.
  if (space == Space::kIpc && retain_block(space, address)) return;
  if (!bytes) bytes = recorder::size_of_block(address);
  DriverBlock block = make_block(space, *device, heap_id(*device, Memory::IMPORTED), address, bytes.value_or(0));
  block.context = recorder::current_context();
  block.context_device = *device;
  add_block(block);
}

void Call::took_memory(std::optional<int> device, Memory memory) {
  if (!device) device = current_device();
  if (!device && result_ == CUDA_ERROR_OUT_OF_MEMORY) {
    // Some calls need no context. Their failure is booked on the first device that the job uses.
    const std::vector<int> used = recorder::devices_with_context().value_or(std::vector<int>());
    device = used.empty() ? 0 : used.front();
  }
  if (succeeded()) changed_device_ = device;
  if (device && result_ == CUDA_ERROR_OUT_OF_MEMORY) refused(*device, heap_id(*device, memory), std::nullopt);
}

void Call::will_free(Space space, uint64_t address) {
  if (address != 0) release_block(space, address, caller().site, undo_);
}

void Call::will_unmap(uint64_t address, uint64_t bytes) { remove_mappings(address, bytes, caller().site, undo_); }

void Call::created_context(CUcontext context, int device, bool primary) {
  add_context(context, device, primary, caller().site);
}

void Call::destroyed_context(CUcontext context) { remove_context(context, serial_at_entry_, caller().site); }

void Call::maybe_destroyed_primary_context(int device, bool reset) {
  if (reset || recorder::has_primary_context(device) == false)
    remove_primary_context(device, serial_at_entry_, caller().site);
}

void Call::note_graph_allocation() { graphs_allocate = true; }

void Call::changed_graph_memory(std::optional<int> device) {
  if (succeeded() && !graphs_allocate) return;
  took_memory(device, Memory::GRAPH);
  if (changed_device_) recorder::refresh_graph_memory(*changed_device_, caller().site, caller().thread);
}

}  // namespace whyoom::interpose
