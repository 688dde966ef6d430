// Memory that the driver keeps beyond the live blocks, and gives back without a call that says so.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <optional>
#include <string_view>

namespace whyoom::recorder {

// Marks stream-ordered memory as this framework's pool. `framework` must outlive the process.
void claim_stream_ordered_pools(const char* framework);
uint16_t stream_ordered_heap(int device);

struct PoolPlace {
  int device;
  uint16_t heap;
};

struct StreamOrderedBlock {
  bool captured = false;  // it is a node of a graph, and no memory yet
  std::optional<PoolPlace> place;
};

// Records any growth of the pool that `pointer` has just come from.
StreamOrderedBlock note_stream_ordered_allocation(CUdeviceptr pointer, CUstream stream);
void refresh_stream_ordered_pools(std::optional<int> device);
// Call before the pool is destroyed: it cannot be asked afterwards.
void forget_stream_ordered_pool(CUmemoryPool pool);

// Records growth of graph memory as a block of `site`, and any trim.
void refresh_graph_memory(int device, uint32_t site, uint32_t thread);

// Records nothing.
void forget_driver_caches();

}  // namespace whyoom::recorder
