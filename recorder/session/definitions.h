#pragma once

#include <string>

#include "trace_format/event.h"
#include "trace_format/note.h"

namespace whyoom::recorder {

// Returns the id of the definition with these fields, which is journalled before any thread can learn that id.
uint32_t define_encoded(uint32_t body, const std::string& fields);

// False until the process has a device, a heap or a stack.
bool anything_is_defined();

// `body` is a field of Note; `fill(Fields&)` writes all but the id. This takes a lock: hot paths keep the result.
template <class Fill>
uint32_t define(uint32_t body, const Fill& fill) {
  std::string encoded;
  Fields fields(encoded);
  fill(fields);
  return define_encoded(body, encoded);
}

// Describes the device too, at its first use. `framework` is empty at the driver layer.
uint16_t heap_id(int device, Memory memory, std::string_view framework = {}, std::string_view name = {});

// Stands in for the stack of a block that is older than the trace.
uint32_t before_attach_site();

}  // namespace whyoom::recorder
