// Stands in for a framework's hook. It is a library of its own, since the recorder leaves its own frames out of stacks.
#pragma once

#include <cstdint>

// Returns whether the recording has begun.
bool open_pool(uint64_t address, uint64_t bytes);
void allocate(uint64_t address, uint64_t bytes);
void release(uint64_t address);
