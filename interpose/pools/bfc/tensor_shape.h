#pragma once

#include <array>

#include "recorder/session/thread.h"

namespace whyoom::interpose::bfc {

int rank_of(const void* shape);
int64_t elements_of(const void* shape);

// A tensorflow::TensorShape and DataType, decoded.
class TensorDescription {
 public:
  TensorDescription(int dtype, const void* shape);
  TensorDescription(const TensorDescription&) = delete;
  TensorDescription& operator=(const TensorDescription&) = delete;

  // Null for a type whose elements have no fixed size.
  const recorder::PendingTensor* get() const { return tensor_.dtype != nullptr ? &tensor_ : nullptr; }

 private:
  std::array<int64_t, 6> extents_;
  recorder::PendingTensor tensor_{};
};

}  // namespace whyoom::interpose::bfc
