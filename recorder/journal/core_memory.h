// The job's side of trace_format/core_image.h.
#pragma once

#include <initializer_list>
#include <memory>
#include <string_view>

#include "trace_format/core_image.h"

namespace whyoom::recorder {

struct Unmap {
  size_t bytes;
  void operator()(void* memory) const;
};
using Mapping = std::unique_ptr<void, Unmap>;

// A trace in anonymous memory that is whole at every instant.
class ImageMemory {
 public:
  std::string_view trace() const;
  // `parts` may lie in the present trace.
  void replace(std::initializer_list<std::string_view> parts, uint64_t journal_end);
  void append(std::string_view chunks, uint64_t journal_end);

 private:
  Mapping memory_;
  uint64_t serial_ = 0;
};

}  // namespace whyoom::recorder
