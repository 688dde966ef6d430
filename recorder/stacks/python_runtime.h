// The job's interpreter, reached without its headers and without the GIL.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "recorder/stacks/python_layout.h"

namespace whyoom::recorder {

struct PythonRuntime {
  PythonLayout at;
  uint64_t code_type;
  uint64_t (*thread_state)();
};

// A handle under which to look up the interpreter's symbols, or null.
void* python_library();
// Returns why stacks cannot be read, or nothing if they can or there is no Python.
std::string find_python();
// Null when there is no Python that can be read.
const PythonRuntime* python_runtime();
// Follows the death of code objects from now on.
void hook_python();

// Defines a live code object.
uint32_t python_code_id(uint64_t code);
// Moves on when a code object that has an id dies, since another may take its address.
extern constinit std::atomic<uint32_t> python_code_epoch;

// Finalisation frees the state of daemon threads, so it must wait for their walks and allow no more.
class PythonWalker {
 public:
  PythonWalker();
  ~PythonWalker();
  PythonWalker(const PythonWalker&) = delete;
  PythonWalker& operator=(const PythonWalker&) = delete;

  // Whether frames may be read until end().
  bool begin() {
    walking_ = true;
    return !closed || may_walk_after_close();
  }
  void end() { walking_.store(false, std::memory_order_release); }

  static void close_all();

 private:
  static inline constinit std::atomic<bool> closed{false};
  static bool may_walk_after_close();

  std::atomic<bool> walking_ = false;
};

}  // namespace whyoom::recorder
