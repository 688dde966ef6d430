#pragma once

#include <stdexcept>

namespace whyoom {

// The user's input or request cannot be served. The message names the cause.
class InputError : public std::runtime_error {
 public:
  using runtime_error::runtime_error;
};

}  // namespace whyoom
