// What each family of driver calls does to memory. A handler reads CUPTI's parameter struct for its call, which the
// wrappers fill in too. `before` and `after` are both optional.
#pragma once

#include <cuda.h>

#include <optional>

#include "interpose/cuda/array_size.h"
#include "interpose/cuda/call.h"
#include "recorder/devices/driver_caches.h"

namespace whyoom::interpose::handlers {

template <Memory memory>
struct Alloc {
  static void after(const auto& p, Call& call) {
    call.allocated(Space::kPointer, memory, call.output(p.dptr), p.bytesize);
  }
};

struct AllocPitch {
  static void after(const auto& p, Call& call) {
    const uint64_t pitch = call.succeeded() ? *p.pPitch : p.WidthInBytes;
    call.allocated(Space::kPointer, Memory::DEVICE, call.output(p.dptr), pitch * p.Height);
  }
};

template <Space space>
struct Free {
  static void before(const auto& p, Call& call) {
    const auto& [address] = p;
    call.will_free(space, Call::as_number(address));
  }
};

struct AllocHost {
  static void after(const auto& p, Call& call) {
    call.allocated(Space::kPinned, Memory::PINNED, call.output(p.pp), p.bytesize);
  }
};

struct RegisterHost {
  static void after(const auto& p, Call& call) {
    call.allocated(Space::kRegistered, Memory::REGISTERED, Call::as_number(p.p), p.bytesize);
  }
};

struct CreateArray {
  static void after(const auto& p, Call& call) {
    if (p.pAllocateArray == nullptr) return;
    const CUDA_ARRAY_DESCRIPTOR& flat = *p.pAllocateArray;
    call.allocated(Space::kArray, Memory::ARRAY, call.output(p.pHandle),
                   array_bytes({flat.Width, flat.Height, 0, flat.Format, flat.NumChannels, 0}));
  }
};

struct CreateArray3D {
  static void after(const auto& p, Call& call) {
    if (p.pAllocateArray == nullptr) return;
    call.allocated(Space::kArray, Memory::ARRAY, call.output(p.pHandle), array_bytes(*p.pAllocateArray));
  }
};

struct CreateMipmappedArray {
  static void after(const auto& p, Call& call) {
    if (p.pMipmappedArrayDesc == nullptr) return;
    call.allocated(Space::kArray, Memory::ARRAY, call.output(p.pHandle),
                   array_bytes(*p.pMipmappedArrayDesc, p.numMipmapLevels));
  }
};

struct AllocAsync {
  static void after(const auto& p, Call& call) { call.allocated_on_stream(call.output(p.dptr), p.bytesize, p.hStream); }
};

struct FreeAsync {
  static void before(const auto& p, Call& call) { call.will_free(Space::kPointer, p.dptr); }
};

struct TrimPool {
  static void after(const auto& /*p*/, Call& /*call*/) { recorder::refresh_stream_ordered_pools(std::nullopt); }
};

struct DestroyPool {
  static void before(const auto& p, Call& /*call*/) { recorder::forget_stream_ordered_pool(p.pool); }
};

struct CreateHandle {
  static void after(const auto& p, Call& call) { call.created_handle(call.output(p.handle), p.size, p.prop); }
};

struct RetainHandle {
  static void after(const auto& p, Call& call) {
    if (call.succeeded()) retain_block(Space::kHandle, *p.handle);
  }
};

struct ImportHandle {
  static void after(const auto& p, Call& call) {
    if (call.succeeded()) call.imported_handle(*p.handle);
  }
};

struct Map {
  static void after(const auto& p, Call& call) {
    if (call.succeeded()) add_mapping({p.ptr, p.size, p.handle});
  }
};

struct Unmap {
  static void before(const auto& p, Call& call) { call.will_unmap(p.ptr, p.size); }
};

struct OpenIpc {
  static void after(const auto& p, Call& call) { call.imported(Space::kIpc, call.output(p.pdptr), std::nullopt); }
};

struct ImportPoolPointer {
  static void after(const auto& p, Call& call) { call.imported(Space::kPointer, call.output(p.ptr_out), std::nullopt); }
};

struct MapExternalBuffer {
  static void after(const auto& p, Call& call) {
    if (call.succeeded()) call.imported(Space::kPointer, *p.devPtr, p.bufferDesc->size);
  }
};

struct MapExternalArray {
  static void after(const auto& p, Call& call) {
    if (!call.succeeded()) return;
    call.imported(Space::kArray, call.output(p.mipmap), array_bytes(p.mipmapDesc->arrayDesc, p.mipmapDesc->numLevels));
  }
};

struct AddAllocNode {
  static void after(const auto& /*p*/, Call& call) {
    if (call.succeeded()) Call::note_graph_allocation();
    call.took_memory(std::nullopt, Memory::GRAPH);
  }
};

struct AddNode {
  static void after(const auto& p, Call& call) {
    if (call.succeeded() && p.nodeParams->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) Call::note_graph_allocation();
  }
};

struct RunGraph {
  static void after(const auto& /*p*/, Call& call) { call.changed_graph_memory(std::nullopt); }
};

struct TrimGraphs {
  static void after(const auto& p, Call& call) { call.changed_graph_memory(p.device); }
};

template <bool primary>
struct CreateContext {
  static void after(const auto& p, Call& call) {
    if (call.succeeded()) call.created_context(*p.pctx, p.dev, primary);
    call.took_memory(p.dev);
  }
};

struct DestroyContext {
  static void before(const auto& /*p*/, Call& call) { call.will_destroy_context(); }
  static void after(const auto& p, Call& call) {
    if (call.succeeded()) call.destroyed_context(p.ctx);
  }
};

template <bool reset>
struct ReleasePrimaryContext {
  static void before(const auto& /*p*/, Call& call) { call.will_destroy_context(); }
  static void after(const auto& p, Call& call) {
    if (call.succeeded()) call.maybe_destroyed_primary_context(p.dev, reset);
  }
};

// Code, and the stacks and heap that a limit asks for.
struct GrowContext {
  static void after(const auto& /*p*/, Call& call) { call.took_memory(std::nullopt); }
};

}  // namespace whyoom::interpose::handlers
