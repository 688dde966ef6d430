// The driver's live blocks. A free names only a pointer or a handle, and some calls free many blocks or none.
#pragma once

#include <cuda.h>

#include <vector>

#include "trace_format/event.h"

namespace whyoom::interpose {

// Which calls may free a block. Equal numbers in different spaces are different blocks.
enum class Space : uint8_t { kPointer, kPinned, kRegistered, kArray, kHandle, kIpc };

struct DriverBlock {
  Space space = Space::kPointer;
  Event allocation;
  CUcontext context = nullptr;  // null if it outlives contexts
  int context_device = 0;
  uint16_t segment_heap = 0;  // the pool whose segment it is, if that pool does not report its own
  bool recorded = true;       // an imported handle has no size until it is mapped
  uint32_t references = 1;
  uint64_t serial = 0;
};

struct Mapping {
  uint64_t address;
  uint64_t size;
  uint64_t handle;
};

// A free is recorded before the call, since another thread may get the memory before it returns.
// This is what to put back if the call then fails.
struct Undo {
  std::vector<DriverBlock> blocks;
  std::vector<Mapping> mappings;
};

void add_block(DriverBlock block);
// Returns false if there is no such block.
bool retain_block(Space space, uint64_t address);
void release_block(Space space, uint64_t address, uint32_t site, Undo& undo);
void add_mapping(const Mapping& mapping);
void remove_mappings(uint64_t address, uint64_t size, uint32_t site, Undo& undo);
void restore(const Undo& undo);

// Records nothing.
void forget_all_blocks();

// Blocks added from now on have this serial or a higher one.
uint64_t next_block_serial();

void add_context(CUcontext context, int device, bool primary, uint32_t site);
// These free the context's blocks that are older than `serial`.
void remove_context(CUcontext context, uint64_t serial, uint32_t site);
void remove_primary_context(int device, uint64_t serial, uint32_t site);

}  // namespace whyoom::interpose
