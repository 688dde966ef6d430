// Finds BFC's classes by their run-time type information, which stripped libraries keep.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace whyoom::interpose::bfc {

// Indexes into a virtual table.
struct Slots {
  static constexpr int kDestroy = 0;
  static constexpr int kDelete = 1;
  static constexpr int kAllocate = 3;
  static constexpr int kAllocateWithAttributes = 4;
  int deallocate;
  int allocated_size;
  int allocation_id;
};

struct VirtualTable {
  void** functions;
  std::optional<Slots> slots;  // absent if the layout is not recognised
};

struct ScannedLibrary {
  std::string path;
  std::vector<VirtualTable> tables;
};

// `address` is any in a library that has been relocated.
ScannedLibrary scan_library(uintptr_t address);

}  // namespace whyoom::interpose::bfc
