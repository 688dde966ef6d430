// The job's memory, and the symbols in it. They are read from there and not from files, which may have been replaced
// or lie in a container.
#pragma once

#include <span>
#include <string>

#include "attach/process.h"
#include "trace_format/descriptor.h"

namespace whyoom::attach {

// Something that we meant to read has gone, as when the job unloads a library meanwhile.
class MemoryError : public std::runtime_error {
 public:
  MemoryError() : runtime_error("its memory could not be read") {}
};

class JobMemory {
 public:
  // Throws InputError, with the remedy, if we may not.
  explicit JobMemory(const Process& job);

  std::string read(uint64_t address, size_t size) const;
  template <class T>
  T read(uint64_t address) const {
    T value;
    read(address, sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }
  void write(uint64_t address, std::span<const std::byte> bytes) const;

 private:
  Descriptor file_;
};

// As the job's loader would bind them. The stub holds the first six, in this order.
struct JobFunctions {
  uint64_t errno_location;
  uint64_t pthread_create;
  uint64_t pthread_detach;
  uint64_t dlopen;
  uint64_t dlsym;
  uint64_t dlerror;
  uint64_t mmap;  // the C library's own
};

JobFunctions find_functions(const Process& job, const JobMemory& memory);

}  // namespace whyoom::attach
